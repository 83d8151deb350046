/** One open flow: its controls, and what they do. */

import {
  FlowNotFound,
  FramewellError,
  formatTimestamp,
  type Flow,
  type FlowMetadata,
  type TimeRange,
} from "../src/index.ts";
import { sleep } from "../src/retry.ts";
import { endOf, SECOND } from "../src/time.ts";
import type { Span } from "./coverage.ts";
import { showDetails } from "./details.ts";
import { ask, byId, element, toast } from "./dom.ts";
import { download, segmentExtension } from "./download.ts";
import { timecodeOf } from "./essence.ts";
import { formatLink, type Link } from "./link.ts";
import { Player } from "./player.ts";
import { client, report } from "./session.ts";
import { Sound } from "./sound.ts";
import { dateOf, type Timecode } from "./timecode.ts";
import { Timeline } from "./timeline.ts";
import { Track } from "./track.ts";
import { codecName, count, describe, kindOf, titleOf } from "./wording.ts";

const POLL = 700;
/** More than a GOP, so that live playback does not run dry between segments. */
const BEHIND_LIVE = (3n * SECOND) / 2n;
const FASTEST = 8;

interface Host {
  clipMade(): void;
  tracksChanged(): void;
  gone(): void;
}

export class Page {
  readonly player: Player;
  readonly timeline: Timeline;
  readonly #sound: Sound;
  #timecode: Timecode;
  #marks: TimeRange = {};
  #addressing: number | undefined;

  static async open(flow: Flow, signal: AbortSignal, host: Host): Promise<Page> {
    const flows = await flow.mediaTracks({ signal }).catch((error: unknown) => {
      // Segments that cannot be remuxed can still be listed, clipped and downloaded.
      if (!(error instanceof FramewellError && [409, 422].includes(error.status ?? 0))) throw error;
      report(error);
      return flow.tracks({ signal });
    });
    const tracks = flows.map((track) => new Track(track, signal));
    await Promise.all(tracks.map((track) => track.refresh()));
    signal.throwIfAborted();
    byId("page").replaceChildren(byId<HTMLTemplateElement>("flow-page").content.cloneNode(true));
    return new Page(flow, tracks, signal, host);
  }

  private constructor(
    readonly flow: Flow,
    private readonly tracks: Track[],
    private readonly signal: AbortSignal,
    private readonly host: Host,
  ) {
    const watched = this.#pictureTrack;
    this.#timecode = timecodeOf(flow, watched);
    this.#sound = new Sound(tracks);
    this.player = new Player(watched, this.#sound, signal, () => this.#showPlayhead());
    const scene = () => {
      const { position: start, frame } = this.player;
      const playhead = { start, end: frame ? endOf(frame) : start };
      return {
        tracks,
        extent: this.#extent,
        timecode: this.#timecode,
        playhead,
        marks: this.#marks,
        playing: this.player.speed !== 0,
      };
    };
    this.timeline = new Timeline(scene, (time) => this.#seek(time), signal);
    signal.addEventListener("abort", () => {
      this.#sound.stop();
      clearTimeout(this.#addressing);
    });
    this.#connectControls();
    this.#showFlow();
    void this.#poll();
  }

  goTo(link: Link): void {
    this.#marks = { start: link.in, end: link.out };
    this.player.pause();
    this.player.seek(link.t ?? this.player.track.extent?.start ?? 0n);
    this.#showFlow();
  }

  toggle(): void {
    if (this.player.speed) this.player.pause();
    else this.player.play();
  }

  shuttle(direction: number): void {
    const speed = this.player.speed * direction;
    this.player.play(direction * (speed > 0 ? Math.min(2 * speed, FASTEST) : 1));
  }

  toEnd(direction: number): void {
    const { extent } = this.player.track;
    this.player.pause();
    if (extent) this.#seek(direction < 0 ? extent.start : extent.end - 1n);
  }

  toEdge(direction: number): void {
    const { player } = this;
    player.jump(() => {
      const edges = player.track.coverage.runs.flatMap(({ start, end }) => [start, end - 1n]);
      const after = player.frame ? endOf(player.frame) : player.position;
      return direction < 0
        ? edges.findLast((time) => time < player.position)
        : edges.find((time) => time >= after);
    });
  }

  toMark(which: keyof TimeRange): void {
    this.player.jump(() => {
      const time = this.#marks[which];
      return time !== undefined && which === "end" ? time - 1n : time;
    });
  }

  /** Both marks include the frame at the playhead. A mark that passes the other clears it. */
  mark(which: keyof TimeRange): void {
    this.player.afterMoves(() => {
      const { position, frame } = this.player;
      const time = which === "end" && frame ? endOf(frame) : position;
      const { start, end } = (this.#marks = { ...this.#marks, [which]: time });
      if (start !== undefined && end !== undefined && start >= end) this.#marks = { [which]: time };
      this.#showFlow();
    });
  }

  unmark(): void {
    this.player.afterMoves(() => {
      this.#marks = {};
      this.#showFlow();
    });
  }

  mute(): void {
    this.#sound.muted = !this.#sound.muted;
    byId("mute").ariaPressed = String(this.#sound.muted);
  }

  clip(): void {
    this.player.pause();
    this.player.afterMoves(() => void this.#makeClip().catch(report));
  }

  get #pictureTrack(): Track {
    return this.tracks.find(({ kind }) => kind === "video" || kind === "image") ?? this.tracks[0]!;
  }

  get #extent(): Span | undefined {
    const spans = this.tracks.flatMap(({ extent }) => extent ?? []);
    const join = (a: Span, b: Span): Span => ({
      start: a.start < b.start ? a.start : b.start,
      end: a.end > b.end ? a.end : b.end,
    });
    return spans.length ? spans.reduce(join) : undefined;
  }

  /** A mark that is not set stands for that end of the flow. */
  get #marked(): Span | undefined {
    const [{ start, end }, { extent }] = [this.#marks, this.#pictureTrack];
    if (!extent || (start ?? end) === undefined) return undefined;
    const span = { start: start ?? extent.start, end: end ?? extent.end };
    return span.start < span.end ? span : undefined;
  }

  get #link(): string {
    const t = this.player.track.frames ? this.player.position : undefined;
    return formatLink({ flow: this.flow.id, t, in: this.#marks.start, out: this.#marks.end });
  }

  /** The timecode of the last frame before `end`. */
  #formatOut(end: bigint): string {
    return this.#timecode.format(this.#timecode.timeOf(this.#timecode.numberOf(end) - 1));
  }

  #seek(time: bigint): void {
    const { start, end } = this.#extent ?? { start: 0n, end: 1n };
    this.player.seek(time < start ? start : time >= end ? end - 1n : time);
  }

  async #makeClip(): Promise<void> {
    const range = this.#marked;
    if (!range) return toast(["Mark in with I and out with O, then make the clip."]);
    const [label, from] = [byId<HTMLInputElement>("clip-label"), this.#timecode.format(range.start)];
    label.value = `${titleOf(this.flow.metadata)} ${from}`;
    byId("clip-range").textContent = `From ${from} to ${this.#formatOut(range.end)}`;
    const answer = ask("clip-dialog");
    label.select();
    if (!(await answer)) return;
    const clip = await this.flow.clip(range, { label: label.value });
    toast(["Made the clip ", element("a", { href: formatLink({ flow: clip.id }) }, titleOf(clip.metadata))]);
    this.host.clipMade();
  }

  async #copyLink(): Promise<void> {
    const { href } = new URL(this.#link, location.href);
    try {
      await navigator.clipboard.writeText(href);
      toast(["Copied a link to this frame."]);
    } catch {
      // A page on plain HTTP has no clipboard.
      toast(["Copy this link:", element("pre", {}, href)]);
    }
  }

  #download(): void {
    const { track, frame, position } = this.player;
    const name = `${titleOf(this.flow.metadata)} ${this.#timecode.format(position).replace(/[:;]/g, ".")}`;
    if (frame) download(track, frame, name).catch(report);
  }

  #goLive(): void {
    this.#seek((this.player.track.extent?.end ?? 0n) - BEHIND_LIVE);
    this.player.play();
  }

  #connectControls(): void {
    const { player, timeline } = this;
    const clicks: Record<string, () => void> = {
      start: () => this.toEnd(-1),
      back: () => player.step(-1),
      play: () => this.toggle(),
      forward: () => player.step(1),
      end: () => this.toEnd(1),
      live: () => this.#goLive(),
      mute: () => this.mute(),
      link: () => player.afterMoves(() => void this.#copyLink()),
      download: () => player.afterMoves(() => this.#download()),
      "download-instead": () => this.#download(),
      "mark-in": () => this.mark("start"),
      "mark-out": () => this.mark("end"),
      unmark: () => this.unmark(),
      clip: () => this.clip(),
      "zoom-in": () => timeline.zoom(2),
      "zoom-out": () => timeline.zoom(0.5),
      fit: () => timeline.fit(),
    };
    for (const [id, act] of Object.entries(clicks)) byId(id).onclick = act;

    const field = byId<HTMLInputElement>("timecode");
    field.onfocus = () => field.select();
    field.onblur = () => this.#showPlayhead();
    field.onkeydown = ({ key }) => {
      try {
        // A little into the frame, whose container may have rounded its start.
        const typed = field.value.trim();
        const margin = typed.startsWith("@")
          ? 0n
          : (this.#timecode.timeOf(1) - this.#timecode.timeOf(0)) / 2n;
        if (key === "Enter") this.#seek(this.#timecode.parse(typed, player.position) + margin);
        if (key === "Enter" || key === "Escape") field.blur();
      } catch (error) {
        report(error);
      }
    };

    const lanes = this.tracks.map((track) => {
      const name = `${track.kind[0]!.toUpperCase()}${this.tracks.filter(({ kind }) => kind === track.kind).indexOf(track) + 1}`;
      const onclick = (): void => {
        player.watch(track);
        this.#showFlow();
      };
      return element(
        "button",
        { title: describe(track.flow.metadata), onclick },
        `${name} · ${codecName(track.flow.metadata)}`,
      );
    });
    byId("lanes").replaceChildren(...lanes);
  }

  async #poll(): Promise<void> {
    for (let round = 1; ; round++) {
      await sleep(POLL, this.signal);
      if (this.signal.aborted) return;
      if (document.hidden && !this.player.speed) continue;
      try {
        // A live feed may gain a track at any time.
        if (round % 4 === 0 && kindOf(this.flow.metadata) === "multi") {
          const { signal } = this;
          const now = await client.request<FlowMetadata>("GET", `/flows/${this.flow.id}`, { signal });
          if ((now.flow_collection?.length ?? 0) !== (this.flow.metadata.flow_collection?.length ?? 0))
            return this.host.tracksChanged();
        }
        const { player } = this;
        const wasEmpty = !player.track.frames;
        const changes = await Promise.all(this.tracks.map((track) => track.refresh()));
        this.signal.throwIfAborted();
        byId("recording").hidden = byId("live").hidden = !this.tracks.some((track) => track.recording);
        if (!changes.includes(true)) continue;
        // A stock TAMS client's first segment says what tracks the flow has.
        if (wasEmpty && segmentExtension(player.track) && !player.track.tag("framewell_codec"))
          return this.host.tracksChanged();
        if (wasEmpty) {
          this.#timecode = timecodeOf(this.flow, this.#pictureTrack);
          player.seek(player.track.extent?.start ?? 0n);
        } else player.recheck();
        this.#showFlow();
      } catch (error) {
        if (error instanceof FlowNotFound) return this.host.gone();
        report(error);
      }
    }
  }

  #showFlow(): void {
    const [{ track }, marked, { start, end }] = [this.player, this.#marked, this.#marks];
    document.title = `${(byId("title").textContent = titleOf(this.flow.metadata))} · Framewell`;
    byId("subtitle").textContent = describe(track.flow.metadata);
    byId("mute").hidden = !this.#sound.available;
    byId("download").textContent = byId("download-instead").textContent = segmentExtension(track)
      ? "Download segment"
      : "Download frame";
    byId("in").textContent = start === undefined ? "" : this.#timecode.format(start);
    byId("out").textContent = end === undefined ? "" : this.#formatOut(end);
    const frames = marked && this.#timecode.numberOf(marked.end) - this.#timecode.numberOf(marked.start);
    const length = marked && [
      this.#timecode.formatLength(marked.end - marked.start),
      this.#pictureTrack.flow.rate && count(frames!, "frame"),
    ];
    byId("marked").textContent = length?.filter(Boolean).join(" · ") ?? "";
    byId<HTMLButtonElement>("clip").disabled = !marked;
    byId<HTMLButtonElement>("unmark").disabled = (start ?? end) === undefined;
    for (const [at, lane] of [...byId("lanes").children].entries())
      lane.ariaCurrent = this.tracks[at] === track ? "true" : null;
    showDetails(this.flow, track, this.#timecode, this.#marks, (time) => this.#seek(time));
    this.#showPlayhead();
  }

  #showPlayhead(): void {
    if (this.signal.aborted) return;
    const { position, frame, speed, track } = this.player;
    const field = byId<HTMLInputElement>("timecode");
    if (document.activeElement !== field) field.value = this.#timecode.format(position);
    const number = track.flow.rate && !dateOf(position) ? `Frame ${track.flow.numberOf(position)}` : "";
    byId("frame-info").textContent = `${number}\n@${formatTimestamp(position)}`.trim();
    byId("play").ariaLabel = speed ? "Pause" : "Play";
    byId("speed").textContent = speed && speed !== 1 ? `${speed}×` : "";
    byId<HTMLButtonElement>("download").disabled = !frame;
    this.timeline.redraw();
    // Browsers limit how often a page may rewrite its address.
    clearTimeout(this.#addressing);
    const address = location.hash;
    this.#addressing = window.setTimeout(
      () => location.hash === address && history.replaceState(null, "", this.#link),
      250,
    );
  }
}
