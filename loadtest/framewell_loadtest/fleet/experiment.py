"""The experiment file: which steps to run, on which fleets, for how much."""

import difflib
import itertools
import re
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, TypeVar, cast

from framewell.model.units import parse_duration
from framewell_loadtest.steps import WORKLOADS, Step, expand
from framewell_loadtest.toml_file import read_toml

T = TypeVar("T")
Transfer = Literal["auto", "direct", "proxy"]

SHIPPED = Path(__file__).with_name("experiments")
_MOST_HOSTS = 1000
_FLEET = {
    "instance_type": "c6in.large",
    "service_instance_type": "c6in.xlarge",
    "redis_instance_type": "c6i.large",
    "service_hosts": 1,
    "hosts": 1,
}


@dataclass(frozen=True)
class Stage:
    """One set of hosts, on which every step is run."""

    instance_type: str
    service_instance_type: str
    redis_instance_type: str
    service_hosts: int
    hosts: int

    @property
    def roles(self) -> dict[str, tuple[str, int]]:
        """Each role's instance type and number of hosts."""
        return {
            "redis": (self.redis_instance_type, 1),
            "service": (self.service_instance_type, self.service_hosts),
            "load": (self.instance_type, self.hosts),
        }


@dataclass(frozen=True)
class Experiment:
    name: str
    budget: float | None
    deadline: float | None
    region: str | None
    transfer: Transfer
    stages: list[Stage]
    steps: list[Step]


def find_experiment(name: str) -> Path:
    """A path, or the name of an experiment that comes with Framewell."""
    shipped = {path.stem: path for path in sorted(SHIPPED.glob("*.toml"))}
    path = Path(name) if Path(name).is_file() else shipped.get(name.removesuffix(".toml"))
    if path is None:
        raise ValueError(f"{name} is not a file. Give an experiment's path, or one of {', '.join(shipped)}.")
    return path


def load_experiment(path: Path, overrides: Mapping[str, object] = {}) -> Experiment:
    """`overrides` may replace `budget`, `hosts`, and every workload's `duration` and `warmup`."""
    table = read_toml(path)
    try:
        return _experiment({"name": path.stem} | table, overrides)
    except ValueError as error:
        raise ValueError(f"{path}: {error}") from None


def _experiment(table: dict[str, Any], overrides: Mapping[str, object]) -> Experiment:
    def overriding(*keys: str) -> dict[str, object]:
        return {key: overrides[key] for key in keys if key in overrides}

    def optional(key: str, parse: Callable[[object], T]) -> T | None:
        return _parsed(key, table[key], parse) if key in table else None

    _refuse_unknown(table, ("name", "budget", "deadline", "region", "transfer", "fleet", "workloads"), "")
    table |= overriding("budget")
    fleet, workloads = table.get("fleet", {}), table.get("workloads")
    if not isinstance(fleet, dict):
        raise ValueError("fleet must be one table. Write [fleet] above its keys.")
    if not (workloads and isinstance(workloads, list) and all(isinstance(one, dict) for one in workloads)):
        raise ValueError("workloads must list at least one. Write [[workloads]] above the keys of each.")
    timing = overriding("duration", "warmup")
    steps = [step for number, one in enumerate(workloads, 1) for step in _steps(number, one | timing)]
    transfer = optional("transfer", _text("auto|direct|proxy", "auto, direct or proxy"))
    return Experiment(
        name=_parsed("name", table["name"], _text(r".+", "a name")),
        budget=optional("budget", _dollars),
        deadline=optional("deadline", parse_duration),
        region=optional("region", _text(r"[a-z]+(-[a-z]+)+-[0-9]+", "a region, such as us-east-1")),
        transfer=cast(Transfer, transfer or "auto"),
        stages=_stages(fleet | overriding("hosts")),
        steps=list(dict.fromkeys(steps)),
    )


def _steps(number: int, table: dict[str, Any]) -> list[Step]:
    try:
        if not isinstance(workload := table.pop("workload", None), str):
            raise ValueError(f"it needs the key workload, set to one of {', '.join(WORKLOADS)}.")
        return expand(workload, table)
    except ValueError as error:
        raise ValueError(f"[[workloads]] number {number}: {error}") from None


def _stages(table: dict[str, Any]) -> list[Stage]:
    _refuse_unknown(table, _FLEET, "fleet.")
    instance_type = _text(r"[a-z0-9-]+\.[a-z0-9-]+", "an instance type, such as c6in.large")
    axes: list[list[Any]] = []
    for key, given in (_FLEET | table).items():
        values = given if isinstance(given, list) else [given]
        if not values:
            raise ValueError(f"fleet.{key} is an empty list. Give it a value, or leave it out.")
        parse: Callable[[object], object] = _count if key.endswith("hosts") else instance_type
        axes.append([_parsed(f"fleet.{key}", value, parse) for value in values])
    # A load host uses one service host, so any more of those would stand idle.
    stages = (
        Stage(load, service, redis, min(service_hosts, hosts), hosts)
        for load, service, redis, service_hosts, hosts in itertools.product(*axes)
    )
    return list(dict.fromkeys(stages))


def _refuse_unknown(table: Mapping[str, object], known: Collection[str], prefix: str) -> None:
    for key in table:
        if key not in known:
            guess = "".join(f" Did you mean {near}?" for near in difflib.get_close_matches(key, known, 1))
            raise ValueError(f"unknown key {prefix + key!r}.{guess} The keys here are {', '.join(known)}.")


def _parsed(key: str, value: object, parse: Callable[[object], T]) -> T:
    try:
        return parse(value)
    except ValueError as error:
        raise ValueError(f"{key}: {error}") from None


def _text(pattern: str, wanted: str) -> Callable[[object], str]:
    def parse(value: object) -> str:
        if not isinstance(value, str) or not re.fullmatch(pattern, value.strip()):
            raise ValueError(f"{value!r} is not {wanted}.")
        return value.strip()

    return parse


def _count(value: object) -> int:
    if not re.fullmatch("[0-9]{1,9}", text := str(value).strip()) or not 1 <= int(text) <= _MOST_HOSTS:
        raise ValueError(f"{value!r} is not a whole number from 1 to {_MOST_HOSTS}.")
    return int(text)


def _dollars(value: object) -> float:
    amount = re.fullmatch(r"\$?\s*([0-9]+(?:\.[0-9]{1,2})?)\s*(?:USD)?", str(value).strip(), re.IGNORECASE)
    if not amount:
        raise ValueError(f'{value!r} is not an amount of US dollars. Write it like 25 or "$1200.50".')
    return float(amount[1])
