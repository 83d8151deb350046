/** The open flow with its tracks, kept as the service has them. */

import { FramewellError, type Flow, type FlowMetadata } from "../../src/index.ts";
import { client, connection, report } from "../service/session.ts";
import { hull, type Span } from "../time/coverage.ts";
import { Track, type Change } from "../track.ts";
import { titleOf } from "../wording.ts";

/** A multi flow's own document is read in one of so many rounds. */
const ROUNDS_A_READ = 3;

const membersOf = ({ flow_collection: members = [] }: FlowMetadata): string =>
  members.map(({ id }) => id).join();

export interface Changes {
  ofTracks: Map<Track, Change>;
  isAny: boolean;
  /** It has other tracks now, and must be opened again. */
  isRebuilt: boolean;
}

export class Footage {
  metadata: FlowMetadata;
  /** The file that was ingested can be had, byte for byte. */
  hasOriginal = false;
  #round = 0;

  static async open(flow: Flow, signal: AbortSignal): Promise<Footage> {
    const flows = await flow.mediaTracks({ signal }).catch((error: unknown) => {
      // Segments that cannot be remuxed can still be listed, clipped and saved.
      if (!(error instanceof FramewellError && [409, 422].includes(error.status ?? 0))) throw error;
      report(error);
      return flow.tracks({ signal });
    });
    const footage = new Footage(
      flow,
      flows.map((track) => new Track(track, signal)),
      signal,
    );
    await Promise.all([...footage.tracks.map((track) => track.refresh()), footage.#lookForOriginal()]);
    return footage;
  }

  private constructor(
    readonly flow: Flow,
    readonly tracks: Track[],
    private readonly signal: AbortSignal,
  ) {
    this.metadata = flow.metadata;
  }

  get title(): string {
    return titleOf(this.metadata);
  }

  get extent(): Span | undefined {
    return hull(this.tracks.flatMap(({ extent }) => extent ?? []));
  }

  /** Of the pictures, if there are any. Sound often runs a little past them. */
  get shownExtent(): Span | undefined {
    return hull(this.tracks.flatMap((track) => (track.hasPictures && track.extent) || [])) ?? this.extent;
  }

  get recording(): boolean {
    return !connection.isAway && this.tracks.some((track) => track.recording);
  }

  async refresh(): Promise<Changes> {
    const [{ flow, tracks, signal }, old, wasEmpty] = [this, this.metadata, !this.extent];
    const ofTracks = new Map<Track, Change>();
    const refreshing = tracks.map(async (track) => {
      const change = await track.refresh();
      if (change) ofTracks.set(track, change);
    });
    await Promise.all(refreshing);
    const itself = tracks.find((track) => track.flow.id === flow.id);
    if (itself) this.metadata = itself.metadata;
    else if (++this.#round % ROUNDS_A_READ === 0)
      this.metadata = await client.request("GET", `/flows/${flow.id}`, { signal });
    if ([...ofTracks.values()].includes("edited")) await this.#lookForOriginal();
    // A stock TAMS client's first segment says what tracks the flow has.
    const hasSegments = (track: Track) =>
      track.frames &&
      /^(video|audio)\/|mxf/.test(track.metadata.container ?? "") &&
      !track.tag("framewell_codec");
    return {
      ofTracks,
      isAny: ofTracks.size > 0 || JSON.stringify(old) !== JSON.stringify(this.metadata),
      isRebuilt: membersOf(old) !== membersOf(this.metadata) || (wasEmpty && tracks.some(hasSegments)),
    };
  }

  async #lookForOriginal(): Promise<void> {
    if (!this.metadata.tags?.framewell_path) return;
    const asking = client.request("HEAD", `/flows/${this.flow.id}/original`, { signal: this.signal });
    this.hasOriginal = await asking.then(
      () => true,
      () => false,
    );
  }
}
