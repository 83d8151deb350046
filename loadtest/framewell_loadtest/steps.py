"""The parameters of each workload, and how a table of them expands into steps."""

import itertools
from collections.abc import Callable, Mapping
from typing import Annotated, Any, Literal, NamedTuple

import msgspec
from msgspec import Meta

from framewell.model.units import parse_duration, parse_size
from framewell_loadtest.units import format_size

Count = Annotated[int, Meta(ge=1, le=1024)]
Size = Annotated[int, Meta(ge=64, le=5 << 30)]
Operation = Literal["write", "read"]


class ParameterError(ValueError):
    """A workload's parameter is unknown or wrong. The message names it."""


class Format(NamedTuple):
    title: str
    size: int
    fps: int


PLAYBACK_FORMATS = {
    "sd": Format("SD", 1_000_000, 30),
    "prores-hd": Format("ProRes HD", 910_000, 30),
    "prores-uhd": Format("ProRes UHD", 3_433_333, 30),
    "dpx-4k-10": Format("4K DPX 10-bit", 32_000_000, 24),
    "dpx-4k-12": Format("4K DPX 12-bit", 50_000_000, 24),
}
FRAMETEST_SIZES = {"2k": 12_800_000, "4k": 51_000_000, "8k": 190_000_000}
CAMERA = Format("Camera", 460_000, 10)


class _Step(msgspec.Struct, frozen=True, kw_only=True, tag_field="workload", forbid_unknown_fields=True):
    duration: Annotated[float, Meta(gt=0, le=86400)] = 5.0
    warmup: Annotated[float, Meta(ge=0, le=3600)] = 1.0

    @property
    def workload(self) -> str:
        return str(self.__struct_config__.tag)

    @property
    def seconds(self) -> float:
        return self.warmup + self.duration

    def settings(self) -> dict[str, Any]:
        """The parameters that distinguish this step from the others of its workload."""
        fields = msgspec.structs.asdict(self).items()
        return {key: value for key, value in fields if value is not None and key not in _DURATIONS}

    def __str__(self) -> str:
        shown = (
            f"{key}={format_size(value).replace(' ', '') if key in _SIZES else value}"
            for key, value in self.settings().items()
        )
        return " ".join([self.workload, *shown])


class Sweep(_Step, frozen=True, kw_only=True, tag="sweep"):
    operation: Operation
    via: Literal["framewell", "store", "defaults"]
    """`defaults` is one `writer()` or `read()`, which choose their own parallelism."""
    size: Size
    threads: Count
    part_size: Annotated[int, Meta(ge=5 << 20, le=5 << 30)] | None = None
    concurrency: Count | None = None


class Playback(_Step, frozen=True, kw_only=True, tag="playback"):
    preset: Literal["sd", "prores-hd", "prores-uhd", "dpx-4k-10", "dpx-4k-12"] = "prores-hd"
    media: Literal["same", "different"] = "different"
    cache: Literal["cold", "warm"] = "cold"
    buffer: Count = 8
    """Frames that a player holds ahead of the screen."""
    streams: Count


class Frametest(_Step, frozen=True, kw_only=True, tag="frametest"):
    operation: Operation
    preset: Literal["2k", "4k", "8k"]
    threads: Count = 4


class Cameras(_Step, frozen=True, kw_only=True, tag="cameras"):
    readers: Annotated[int, Meta(ge=0, le=1024)] | None = None
    """By default, one for every nine cameras, rounded up."""
    streams: Count


class Live(_Step, frozen=True, kw_only=True, tag="live"):
    size: Size = 10_000
    fps: Count = 50
    followers: Count


Step = Sweep | Playback | Frametest | Cameras | Live

_LADDER = [1, 2, 4, 8, 16, 32, 64]
_BOTH = ["write", "read"]
_SWEPT: dict[str, tuple[type[Step], Mapping[str, object]]] = {
    "sweep": (
        Sweep,
        {
            "operation": _BOTH,
            "via": ["framewell", "store"],
            "size": ["100KB", "1MB", "10MB", "100MB", "500MB"],
            "threads": [1, 10, 20, 40],
        },
    ),
    "playback": (Playback, {"streams": _LADDER}),
    "frametest": (Frametest, {"operation": _BOTH, "preset": list(FRAMETEST_SIZES)}),
    "cameras": (Cameras, {"streams": _LADDER}),
    "live": (Live, {"followers": [1, 10, 100]}),
}
WORKLOADS = tuple(_SWEPT)
_SIZES = ("size", "part_size")
_DURATIONS = ("duration", "warmup")
_PARSERS: dict[str, Callable[[object], object]] = {
    **dict.fromkeys(_SIZES, parse_size),
    **dict.fromkeys(_DURATIONS, parse_duration),
}
_MOST_STEPS = 10_000


def expand(workload: str, parameters: Mapping[str, object]) -> list[Step]:
    """Every combination of the parameters, each of which is one value or a list."""
    if workload not in _SWEPT:
        raise ParameterError(f"{workload!r} is not a workload. Choose from {', '.join(WORKLOADS)}.")
    kind, swept = _SWEPT[workload]
    types = {field.name: field.type for field in msgspec.structs.fields(kind)}
    for key in parameters:
        if key not in types:
            raise ParameterError(f"{workload} has no parameter {key!r}. It takes {', '.join(sorted(types))}.")
    given = {**swept, **parameters}
    axes = {key: _values(key, given[key], types[key]) for key in types if key in given}
    combinations = list(itertools.islice(itertools.product(*axes.values()), _MOST_STEPS + 1))
    if len(combinations) > _MOST_STEPS:
        raise ParameterError(f"{workload} expands to over {_MOST_STEPS} steps. Sweep fewer values.")
    steps = (kind(**dict(zip(axes, values, strict=True))) for values in combinations)
    return list(dict.fromkeys(map(_without_idle_settings, steps)))


def describe_parameters(workload: str) -> dict[str, str]:
    """For `--help`: each parameter's choices and default."""
    kind, swept = _SWEPT[workload]
    described = {}
    for field in msgspec.structs.fields(kind):
        default = swept.get(field.name, field.default)
        shown = ",".join(map(str, default)) if isinstance(default, list) else default
        shown = "automatic" if shown is None else f"{shown:g}s" if field.name in _DURATIONS else shown
        described[field.name] = f"{', '.join(_choices(field.type))}  [default: {shown}]".strip()
    return described


def _choices(kind: Any) -> list[str]:
    return [choice for choice in getattr(kind, "__args__", ()) if isinstance(choice, str)]


def _values(key: str, given: object, kind: Any) -> list[Any]:
    values = given if isinstance(given, list | tuple) else [given]
    if not values:
        raise ParameterError(f"{key} is an empty list. Give it a value, or leave it out.")
    checked = []
    for value in values:
        try:
            checked.append(msgspec.convert(_PARSERS.get(key, lambda same: same)(value), kind, strict=False))
        except msgspec.ValidationError as error:
            choices = _choices(kind)
            cure = f"Choose from {', '.join(choices)}" if choices else str(error).replace("`", "")
            raise ParameterError(f"{key} cannot be {value!r}. {cure}.") from None
        except ValueError as error:
            raise ParameterError(f"{key}: {error}") from None
    return checked


def _without_idle_settings(step: Step) -> Step:
    """Steps that differ only in a setting which they ignore are one step."""
    if isinstance(step, Sweep) and step.via != "framewell":
        threads = 1 if step.via == "defaults" else step.threads
        return msgspec.structs.replace(step, threads=threads, part_size=None, concurrency=None)
    return step
