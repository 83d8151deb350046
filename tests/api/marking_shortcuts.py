"""`python -m tests.api.marking_shortcuts ...`: `serve`, which marks each reply that took the shortcut."""

from framewell_service.commands.serve import serve
from framewell_service.serving.request_queue import RequestQueue

_send = RequestQueue._send
RequestQueue._send = lambda self, reply: _send(
    self, reply._replace(headers=[*reply.headers, (b"short", b"1")])
)

if __name__ == "__main__":
    serve()
