"""What one run of `gc` did. The last is kept in the store."""

import msgspec

from framewell.model.words import counted

_MOST_NAMED = 100


class Report(msgspec.Struct):
    started: float
    grace: float
    finished: float = 0
    is_full: bool = False
    is_resumed: bool = False
    """It went on from where a full pass had been stopped, and counts only its own part."""
    logs: int = 0
    """How many it looked at."""
    objects: int = 0
    object_bytes: int = 0
    uploads: int = 0
    log_files: int = 0
    waiting_bytes: int = 0
    """Of unused objects that are still in their grace period. Only a full pass counts them."""
    unowned: int = 0
    """Objects of flows that the catalogue has never heard of. They are kept."""
    skipped: dict[str, str] = {}
    """The logs that could not be read, each with its flow and the reason."""

    def shortened(self) -> "Report":
        return msgspec.structs.replace(self, skipped=dict(list(self.skipped.items())[:_MOST_NAMED]))

    def __str__(self) -> str:
        return (
            f"{counted(self.objects, 'object')} ({self.object_bytes:,} bytes), "
            f"{counted(self.uploads, 'unfinished upload')} "
            f"and {counted(self.log_files, 'old log file')}"
        )
