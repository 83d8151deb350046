"""A process of the pool. Its standard input is a socket to the worker, and it ends when that closes."""

import inspect
import pkgutil
import resource
import signal
import socket
import sys
import traceback
from contextlib import suppress
from io import BufferedIOBase
from pathlib import Path

import av
import msgspec
from setproctitle import setproctitle

from framewell.model.errors import FramewellError
from framewell_service.pool.messages import LENGTH, Bug, Call, OutOfMemory, Refusal, Reply, Result

_SPARE_SECONDS = 5


def _receive(worker: BufferedIOBase) -> bytes:
    if len(head := worker.read(LENGTH.size)) < LENGTH.size:
        sys.exit()
    return worker.read(*LENGTH.unpack(head))


def _answer(worker: BufferedIOBase, seconds: float) -> Reply:
    call, data = msgspec.msgpack.decode(_receive(worker), type=Call), bytearray()
    while chunk := _receive(worker):
        data += chunk
    try:
        function = pkgutil.resolve_name(call.function)
        if call.arguments is None:
            return Result(msgspec.Raw(msgspec.msgpack.encode(None)))
        _, *parameters = inspect.signature(function, eval_str=True).parameters.values()
        arguments = [
            msgspec.convert(value, parameter.annotation)
            for value, parameter in zip(call.arguments, parameters, strict=False)
        ]
        # The worker kills a child that hangs. This ends one whose worker has died meanwhile.
        signal.setitimer(signal.ITIMER_REAL, seconds + _SPARE_SECONDS)
        return Result(msgspec.Raw(msgspec.msgpack.encode(function(memoryview(data), *arguments))))
    except MemoryError:
        return OutOfMemory()
    except av.FFmpegError as error:
        return Refusal(error.strerror or str(error))
    except (ValueError, FramewellError) as error:
        return OutOfMemory() if isinstance(error.__context__, MemoryError) else Refusal(str(error))
    except Exception:
        return Bug(traceback.format_exc())
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)


def main(memory: int, seconds: float) -> None:
    setproctitle("framewell decoder")
    # Ctrl-C and systemd signal every process at once, and requests in flight are to run to their end.
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    if sys.platform == "linux":
        with suppress(ValueError):  # The service itself has a lower limit.
            resource.setrlimit(resource.RLIMIT_DATA, (memory, memory))
        with suppress(OSError):
            Path("/proc/self/oom_score_adj").write_text("1000")  # When memory runs out, this goes first.
    with socket.socket(fileno=0) as connection, connection.makefile("rb") as worker:
        while True:
            reply = msgspec.msgpack.encode(_answer(worker, seconds))
            connection.sendall(LENGTH.pack(len(reply)))
            connection.sendall(reply)
            del reply


if __name__ == "__main__":
    main(int(sys.argv[1]), float(sys.argv[2]))
