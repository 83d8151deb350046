"""Numbers in messages."""


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def numbered(names: list[str | None]) -> list[str | None]:
    """Names that repeat are told apart: `audio 1`, `audio 2`."""
    return [
        f"{name} {names[: at + 1].count(name)}" if name and names.count(name) > 1 else name
        for at, name in enumerate(names)
    ]
