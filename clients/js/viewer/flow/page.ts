/** One open flow: its controls, and what they do. */

import { FlowNotFound, formatTimestamp, type Flow, type TimeRange } from "../../src/index.ts";
import { sleep } from "../../src/retry.ts";
import { endOf, SECOND } from "../../src/time.ts";
import { byId, element, showTemplate, toast, update } from "../dom.ts";
import { numberingOf, timecodeOf } from "../essence.ts";
import { formatLink, type Link } from "../link.ts";
import { copyLink } from "../saving.ts";
import { caller, connection, report } from "../service/session.ts";
import type { Timecode } from "../time/timecode.ts";
import { readTyped } from "../time/typed.ts";
import { formatDay, formatMoment, formatZone, isDate } from "../time/wall-clock.ts";
import type { Track } from "../track.ts";
import { codecName, describe } from "../wording.ts";
import { showDetails } from "./details.ts";
import { saveFrame } from "./files.ts";
import { Footage, type Changes } from "./footage.ts";
import { Marks } from "./marks.ts";
import { Player } from "./player.ts";
import { fileNameAt, makeClip, saveFile, shareLink, type Selection } from "./range-actions.ts";
import { Sound } from "./sound.ts";
import { Timeline } from "./timeline.ts";

const POLL = 700;
/** More than a GOP, so that live playback does not run dry between segments. */
const BEHIND_LIVE = (3n * SECOND) / 2n;
/** More than a segment. Each stall puts live playback further behind, and from here it jumps ahead. */
const FURTHEST_BEHIND = 30n * SECOND;
const FASTEST = 8;

export class Page {
  readonly player: Player;
  readonly timeline: Timeline;
  readonly #sound: Sound;
  readonly #marks = new Marks();
  /** The track whose lane was clicked last. */
  #chosen: Track;
  #timecode: Timecode;
  #addressing: number | undefined;
  /** It has played at normal speed since Go live, and the user has not moved the playhead. */
  #isLive = false;

  /** `reopen` is called when the flow has other tracks, or is gone. */
  static async open(flow: Flow, signal: AbortSignal, reopen: () => void): Promise<Page> {
    const footage = await Footage.open(flow, signal);
    signal.throwIfAborted();
    showTemplate("flow-page");
    return new Page(footage, signal, reopen);
  }

  private constructor(
    readonly footage: Footage,
    private readonly signal: AbortSignal,
    private readonly reopen: () => void,
  ) {
    const { tracks } = footage;
    this.#chosen = tracks.find((track) => track.hasPictures) ?? tracks[0]!;
    this.#timecode = timecodeOf(footage.metadata, this.#chosen);
    this.#sound = new Sound(tracks.find(({ kind }) => kind === "audio"));
    this.player = new Player(this.#chosen, this.#sound, signal, () => this.#showPlayhead());
    const scene = () => {
      const { position: start, frame } = this.player;
      const playhead = { start, end: frame ? endOf(frame) : start };
      return {
        tracks,
        extent: footage.extent,
        timecode: this.#timecode,
        playhead,
        marks: this.#marks.range,
        playing: this.player.speed !== 0,
      };
    };
    this.timeline = new Timeline(scene, (time) => this.#seek(time), signal);
    signal.addEventListener("abort", () => {
      this.#sound.stop();
      clearTimeout(this.#addressing);
    });
    connection.outages.addEventListener("change", () => this.#showRecording(), { signal });
    this.#connectButtons();
    this.#connectFields();
    this.#addLanes();
    void this.#poll();
  }

  /** The address of this frame and these marks. */
  get link(): string {
    const [{ start, end }, t] = [
      this.#marks.range,
      this.player.track.frames ? this.player.position : undefined,
    ];
    return formatLink({ flow: this.footage.flow.id, t, in: start, out: end });
  }

  goTo(link: Link): void {
    this.#marks.range = { start: link.in, end: link.out };
    this.player.pause();
    const { extent, recording } = this.player.track;
    const time = link.t ?? (!extent ? 0n : recording ? extent.end - 1n : extent.start);
    this.#watchTrackAt(time);
    this.player.seek(time);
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
      const time = this.#marks.range[which];
      return time !== undefined && which === "end" ? time - 1n : time;
    });
  }

  mark(which: keyof TimeRange): void {
    this.player.afterMoves(() => {
      this.#marks.set(which, this.player.position, this.player.frame, this.#timecode);
      this.#showFlow();
    });
  }

  unmark(): void {
    this.player.afterMoves(() => {
      this.#marks.range = {};
      this.#showFlow();
    });
  }

  mute(): void {
    this.#sound.muted = !this.#sound.muted;
    byId("mute").ariaPressed = String(this.#sound.muted);
  }

  clip(): void {
    if (!caller.may_write) return toast(["You may only read this store, so you cannot make a clip."]);
    this.#withRange(async (selection) => {
      if (this.#marks.areSet) await makeClip(selection);
      else toast(["Mark in with I and out with O, then make the clip."]);
    });
  }

  /** With no marks, the range is the whole flow. */
  #withRange(act: (selection: Selection) => Promise<void>): void {
    const { footage, player } = this;
    player.pause();
    player.afterMoves(() => {
      const span = this.#marks.within(footage.shownExtent);
      if (span) act({ footage, track: player.track, timecode: this.#timecode, span }).catch(report);
      else toast(["No frame is stored between the marks."]);
    });
  }

  #seek(time: bigint): void {
    this.#isLive = false;
    const { start, end } = this.footage.extent ?? { start: 0n, end: 1n };
    const inside = time < start ? start : time >= end ? end - 1n : time;
    this.#watchTrackAt(inside);
    this.player.seek(inside);
  }

  /** A recording goes on in another track when the camera changes its size or codec. */
  #watchTrackAt(time: bigint): void {
    const { track } = this.player;
    if (!track.hasPictures || track.covers(time) || !isDate(time)) return;
    const other = this.footage.tracks.find((one) => one.hasPictures && one.covers(time));
    if (other) this.#choose(other);
  }

  /** Sound is heard beside the picture, and the playhead and the marks stay on the picture's frames. */
  #choose(track: Track): void {
    const { player } = this;
    this.#chosen = track;
    if (track.kind === "audio" && this.#sound.track !== track) {
      this.#sound.track = track;
      player.restart();
    }
    if (track.hasPictures || track.kind === player.track.kind) player.watch(track);
    this.#showFlow();
  }

  #goToTyped(text: string): void {
    const { footage, player } = this;
    const extent = footage.shownExtent;
    if (!extent) throw new RangeError("This flow has no frames yet.");
    const numbering = numberingOf(player.track);
    this.#seek(readTyped(text, { timecode: this.#timecode, numbering, extent, playhead: player.position }));
  }

  #saveFrame(): void {
    const { track, frame, position } = this.player;
    if (frame) saveFrame(track, frame, fileNameAt(this.footage, this.#timecode, position)).catch(report);
  }

  #goLive(): void {
    this.#seek((this.footage.shownExtent?.end ?? 0n) - BEHIND_LIVE);
    this.player.play();
    this.#isLive = true;
  }

  #connectButtons(): void {
    const { player, timeline } = this;
    const clicks: Record<string, () => void> = {
      start: () => this.toEnd(-1),
      back: () => player.step(-1),
      play: () => this.toggle(),
      forward: () => player.step(1),
      end: () => this.toEnd(1),
      live: () => this.#goLive(),
      mute: () => this.mute(),
      link: () =>
        player.afterMoves(() => void copyLink(new URL(this.link, location.href).href, "this frame")),
      "save-frame": () => player.afterMoves(() => this.#saveFrame()),
      "mark-in": () => this.mark("start"),
      "mark-out": () => this.mark("end"),
      unmark: () => this.unmark(),
      clip: () => this.clip(),
      "save-range": () => this.#withRange(saveFile),
      share: () => this.#withRange(shareLink),
      "zoom-in": () => timeline.zoom(2),
      "zoom-out": () => timeline.zoom(0.5),
      fit: () => timeline.fit(),
    };
    for (const [id, act] of Object.entries(clicks)) byId(id).onclick = act;
    byId("clip").hidden = !caller.may_write;
  }

  #connectFields(): void {
    const [typed, picked] = [byId<HTMLInputElement>("timecode"), byId<HTMLInputElement>("day")];
    const go = (field: HTMLInputElement): void => {
      try {
        this.#goToTyped(field.value.trim());
        field.blur();
      } catch (error) {
        report(error);
        field.select();
      }
    };
    typed.onfocus = () => typed.select();
    typed.onblur = picked.onblur = () => this.#showPlayhead();
    typed.onkeydown = picked.onkeydown = ({ key, target }) => {
      if (key === "Enter") go(target as HTMLInputElement);
      if (key === "Escape") (target as HTMLElement).blur();
    };
    // While a date is being typed, it passes through days that were not recorded.
    picked.onchange = () => picked.validity.valid && go(picked);
  }

  #addLanes(): void {
    const { tracks } = this.footage;
    const lanes = tracks.map((track) => {
      const name = `${track.kind[0]!.toUpperCase()}${tracks.filter(({ kind }) => kind === track.kind).indexOf(track) + 1}`;
      const properties = { title: describe(track.metadata), onclick: () => this.#choose(track) };
      return element("button", properties, `${name} · ${codecName(track.metadata)}`);
    });
    byId("lanes").replaceChildren(...lanes);
  }

  async #poll(): Promise<void> {
    for (;;) {
      await sleep(POLL, this.signal);
      if (this.signal.aborted) return;
      if (document.hidden && !this.player.speed) continue;
      try {
        const wasEmpty = !this.player.track.frames;
        const changes = await this.footage.refresh();
        this.signal.throwIfAborted();
        if (changes.isRebuilt) return this.reopen();
        this.#showRecording();
        if (changes.isAny) await this.#follow(changes, wasEmpty);
      } catch (error) {
        if (error instanceof FlowNotFound && !this.signal.aborted) return this.reopen();
        report(error);
      }
    }
  }

  async #follow({ ofTracks }: Changes, wasEmpty: boolean): Promise<void> {
    const { player } = this;
    this.#showFlow();
    if (wasEmpty) player.seek(player.track.extent?.start ?? 0n);
    else if (!player.speed && (!player.frame || ofTracks.get(player.track) === "edited")) player.recheck();
    const behind = (this.footage.shownExtent?.end ?? 0n) - player.position;
    if (this.#isLive && behind > FURTHEST_BEHIND) this.#goLive();
    for (const [track, change] of ofTracks) {
      if (change !== "edited") continue;
      if (await track.isPlayingStale()) player.restart();
      await this.timeline.recheck(track);
    }
  }

  #showRecording(): void {
    byId("recording").hidden = byId("live").hidden = !this.footage.recording;
  }

  #showFlow(): void {
    const [{ footage }, { track }, chosen] = [this, this.player, this.#chosen];
    const { shownExtent: extent } = footage;
    const timecode = (this.#timecode = timecodeOf(footage.metadata, track));
    update(byId("title"), { textContent: footage.title });
    document.title = `${footage.title} · Framewell`;
    byId("subtitle").textContent = describe(chosen.metadata);
    byId("mute").hidden = !this.#sound.track;
    byId("save-frame").hidden = track.kind === "audio";
    const day = Object.assign(byId<HTMLInputElement>("day"), { hidden: !(extent && isDate(extent.start)) });
    if (extent && !day.hidden)
      Object.assign(day, { min: formatDay(extent.start), max: formatDay(extent.end - 1n) });

    const marks = this.#marks;
    marks.show(timecode, track, extent);
    byId<HTMLButtonElement>("clip").disabled = !(marks.areSet && marks.within(extent));
    for (const [id, verb] of [
      ["save-range", "Save"],
      ["share", "Share"],
    ] as const)
      Object.assign(byId(id), {
        disabled: !marks.within(extent),
        textContent: `${verb} ${marks.areSet ? "range" : "all"}`,
      });

    for (const [at, lane] of [...byId("lanes").children].entries())
      lane.ariaCurrent = footage.tracks[at] === chosen ? "true" : null;
    showDetails(footage, chosen, timecode, marks.range, (time) => this.#seek(time));
    this.#showRecording();
    this.#showPlayhead();
    this.timeline.redraw();
  }

  #showPlayhead(): void {
    if (this.signal.aborted) return;
    const { position, frame, speed, track } = this.player;
    if (speed !== 1) this.#isLive = false;
    const fill = (id: string, value: string): void => {
      const field = byId<HTMLInputElement>(id);
      if (document.activeElement !== field) update(field, { value });
    };
    fill("timecode", this.#timecode.format(position));
    const numbering = numberingOf(track);
    let about = numbering ? `Frame ${numbering.numberAt(position)}` : "";
    if (isDate(position)) {
      fill("day", formatDay(position));
      about = `${formatMoment(position)} ${formatZone(position)}`;
    }
    byId("frame-info").textContent = `${about}\n@${formatTimestamp(position)}`.trim();
    update(byId("play"), { ariaLabel: speed ? "Pause" : "Play" });
    update(byId("speed"), { textContent: speed && speed !== 1 ? `${speed}×` : "" });
    update(byId<HTMLButtonElement>("save-frame"), { disabled: !frame });
    this.timeline.movePlayhead();
    // Browsers limit how often a page may rewrite its address.
    clearTimeout(this.#addressing);
    const address = location.hash;
    this.#addressing = window.setTimeout(
      () => location.hash === address && history.replaceState(null, "", this.link),
      250,
    );
  }
}
