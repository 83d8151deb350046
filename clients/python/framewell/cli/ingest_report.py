"""What one `framewell ingest` prints, of all that it stored."""

import json
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import click
from tqdm import tqdm

from framewell import Flow, FlowSummary, FramewellError
from framewell.cli.report import describe_flows, note, plain
from framewell.files.workers import stops_everything


class IngestReport:
    """Threads may share it. With `as_json`, its lines go to standard error."""

    def __init__(self, as_json: bool) -> None:
        self.as_json = as_json
        self.problems: list[str] = []
        self.verdicts: list[str] = []
        """One for each tree that is safe to format."""
        self.doubts: list[str] = []
        """One for each tree that is not, with the reason."""
        self._ids: list[str] = []
        self._tracks: dict[tuple[Path, str], list[dict[str, Any]]] = {}
        self._lock = threading.Lock()

    def say(self, *lines: str) -> None:
        with self._lock, tqdm.external_write_mode():
            for line in lines:
                click.echo(line, err=self.as_json)

    def add(
        self,
        flow: Flow | None,
        lines: list[str],
        known: Mapping[Flow, FlowSummary] = {},
        path: Path | None = None,
    ) -> None:
        """A movie or a sequence. After a dry run it has no flow."""
        if flow:
            self.list_tracks(flow, known, path)
        self.name(flow, lines)

    def name(self, flow: Flow | None, lines: list[str]) -> None:
        self._ids += [flow.id] if flow else []
        self.say(*lines, *([f"Flow {flow.id} ({plain(flow.label)})"] if flow and not self.as_json else []))

    def list_tracks(self, flow: Flow, known: Mapping[Flow, FlowSummary], path: Path | None) -> None:
        if self.as_json:
            self._tracks[path or Path(), flow.id] = describe_flows(flow, known)["flows"]

    @contextmanager
    def going_on(self, has_others: bool) -> Iterator[None]:
        """What is wrong with one input does not keep the others from being stored."""
        try:
            yield
        except (FramewellError, OSError, ValueError) as error:
            if stops_everything(error) or not has_others:
                raise
            self.problems.append(plain(error))

    def finish(self, dry_run: bool) -> None:
        if self.as_json:
            tracks = [track for _, some in sorted(self._tracks.items()) for track in some]
            click.echo(json.dumps({"id": self._ids[0] if len(self._ids) == 1 else None, "flows": tracks}))
        elif dry_run:
            click.echo("Dry run: nothing was stored.")
        if self.problems:
            raise click.ClickException("\n".join(self.problems))

    @contextmanager
    def ending_with_verdict(self, trees: Sequence[Path]) -> Iterator[None]:
        """However an ingest of trees ends, its last line says whether they are safe to format."""
        status = 0
        try:
            yield
        except (click.ClickException, FramewellError, OSError, ValueError, KeyboardInterrupt) as error:
            if not trees:
                raise
            status = 130 if isinstance(error, KeyboardInterrupt) else 1
            note(f"Error: {error}" if status == 1 else "Interrupted.")
            if len(self.verdicts) + len(self.doubts) < len(trees) or not self.doubts:
                self.doubts.append(
                    "the ingest did not finish. The same command goes on from where it stopped."
                )
        if self.doubts:
            self.say(f"NOT safe to format: {' Also, '.join(self.doubts)}")
        elif trees:
            self.say(f"Safe to format: {'; '.join(self.verdicts)}.")
        if status:
            raise click.exceptions.Exit(status)
