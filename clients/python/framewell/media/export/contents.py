"""Which of a flow's tracks go into a file, and whether its container can hold them."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise
from pathlib import PurePath

from framewell import Flow, FrameNotFound, TimeRange
from framewell.media import _tags
from framewell.media.containers.codecs import CONTAINERS, Container, suffixes_for
from framewell.media.export.flow_track import FlowTrack
from framewell.media.export.gaps import gap_notes
from framewell.media.muxing.excerpt import Excerpt, excerpts, is_essence
from framewell.media.muxing.movie import holds_subtitles
from framewell.media.tracks import media_tracks
from framewell.model.time import format_ns


@dataclass(frozen=True)
class Contents:
    flow: Flow
    wanted: TimeRange | None
    suffix: str
    container: Container
    essence: list[Flow]
    parts: list[Excerpt[FlowTrack]]
    subtitles: list[FlowTrack]
    left_out: list[Flow]

    def warnings(self) -> Iterator[str]:
        container, suffix = self.container, self.suffix
        for track in self.left_out:
            codec = track.metadata.get("codec")
            yield f"Left out flow {track.id} ({codec}): it cannot be written to {suffix}."
        videos = [part for part in self.parts if part.kind == "video"]
        if videos and min(part.end for part in videos) <= (change := max(part.start for part in videos)):
            yield (
                f"The video changes its size or codec at {format_ns(change)}, so the file has a track for "
                "each, and a player shows only one. Export each side by itself."
            )
        turned = any(track.tags.keys() & {_tags.ROTATION, _tags.MIRRORED} for track in self.essence)
        if turned and not (container.has_edit_list or container.is_matroska):
            yield f"The video is to be shown turned or mirrored, which {suffix} cannot say. Export to .mov."
        if alpha_flows(self.parts) and not container.is_matroska:
            yield f"A {suffix} file has no place for alpha, so it is a second video track. .webm has one."

    def gaps(self) -> Iterator[str]:
        return gap_notes(
            [one for one in self.essence if _tags.ALPHA not in one.tags], self.parts, self.wanted
        )


def contents_of(flow: Flow, name: str, wanted: TimeRange | None) -> Contents:
    """For a file of this name."""
    tracks = media_tracks(flow, trust_tags=False)
    essence = [track for track in tracks if is_essence(track.metadata)]
    if not essence:
        raise ValueError(
            f"Flow {flow.id} is not video or audio from `framewell ingest`, so it cannot become {name} "
            "without encoding. Export it to a folder."
        )
    parts = excerpts([FlowTrack(track) for track in essence], *(wanted or TimeRange()).bounds_ns())
    if not parts:
        where = f" in {wanted}. `framewell ls {flow.id}` shows what it covers" if wanted else ""
        raise FrameNotFound(f"Flow {flow.id} has no frames{where}.")
    container = _container_for(name, [part.codec for part in parts])
    subtitles = [track for track in tracks if holds_subtitles(container, track.tags)]
    left_out = [track for track in tracks if track not in essence and track not in subtitles]
    texts = [FlowTrack(track) for track in subtitles]
    return Contents(flow, wanted, PurePath(name).suffix, container, essence, parts, texts, left_out)


def alpha_flows(parts: list[Excerpt[FlowTrack]]) -> dict[Flow, Flow]:
    """For each video that has one. It is the next track."""
    pairs = pairwise(part.track.flow for part in parts)
    return {video: alpha for video, alpha in pairs if _tags.ALPHA in alpha.tags}


def _container_for(name: str, codecs: list[str]) -> Container:
    suffix = PurePath(name).suffix
    container = CONTAINERS.get(suffix.lower())
    cure = f"Export to {' or '.join(suffixes_for(codecs))}."
    if container is None:
        raise ValueError(f"{name} does not end in one of {', '.join(CONTAINERS)}. {cure}")
    if refusal := container.refusal(codecs):
        raise ValueError(f"A {suffix} file {refusal}. {cure}")
    return container
