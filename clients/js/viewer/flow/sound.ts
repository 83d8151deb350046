/** The sound of one audio track, played beside the pictures. */

import type { Frame } from "../../src/index.ts";
import { sleep } from "../../src/retry.ts";
import { toast } from "../dom.ts";
import { audioFormatOf, type AudioFormat } from "../essence.ts";
import { spanOf, type Track } from "../track.ts";
import { codecName } from "../wording.ts";

/** Seconds. */
const SCHEDULED_AHEAD = 1;
const DRIFT_ALLOWED = 0.02;

let context: AudioContext | undefined;

function fromPcm(data: Uint8Array, { sampleRate, numberOfChannels, pcm }: AudioFormat): AudioBuffer {
  const { bytes, float, little } = pcm!;
  const view = new DataView(data.buffer, data.byteOffset, data.length);
  const length = Math.floor(data.length / bytes / numberOfChannels);
  const buffer = new AudioBuffer({ length, numberOfChannels, sampleRate });
  // The top 16 bits are enough for listening.
  const top = little ? bytes - 2 : 0;
  for (let channel = 0; channel < numberOfChannels; channel++) {
    const samples = buffer.getChannelData(channel);
    for (let n = 0, at = channel * bytes; n < length; n++, at += bytes * numberOfChannels) {
      samples[n] = float ? view.getFloat32(at, little) : view.getInt16(at + top, little) / 32768;
    }
  }
  return buffer;
}

function fromDecoded(decoded: AudioData): AudioBuffer {
  const { numberOfFrames: length, numberOfChannels, sampleRate } = decoded;
  const buffer = new AudioBuffer({ length, numberOfChannels, sampleRate });
  for (let planeIndex = 0; planeIndex < numberOfChannels; planeIndex++) {
    decoded.copyTo(buffer.getChannelData(planeIndex), { planeIndex, format: "f32-planar" });
  }
  decoded.close();
  return buffer;
}

export class Sound {
  #muted = false;
  #output: GainNode | undefined;
  #playing: AbortController | undefined;
  readonly #unplayable = new Set<Track>();

  /** `track` is the one that is heard. */
  constructor(public track: Track | undefined) {}

  get muted(): boolean {
    return this.#muted;
  }

  set muted(muted: boolean) {
    this.#muted = muted;
    if (this.#output) this.#output.gain.value = Number(!muted);
  }

  /** Play from `time`, now. */
  start(time: bigint): void {
    this.stop();
    const { track } = this;
    if (!track || this.#unplayable.has(track)) return;
    const { signal } = (this.#playing = new AbortController());
    this.#play(track, time, performance.now(), signal).catch((error: Error) => {
      if (signal.aborted) return;
      if (error.name === "NotSupportedError") this.#unplayable.add(track);
      toast([`No ${codecName(track.metadata)} sound: ${error.message}`], { problem: true });
    });
  }

  stop(): void {
    this.#playing?.abort();
    this.#output?.disconnect();
  }

  async #play(track: Track, from: bigint, since: number, signal: AbortSignal): Promise<void> {
    const format = audioFormatOf(track);
    if (
      !format ||
      !(format.pcm || ("AudioDecoder" in window && (await AudioDecoder.isConfigSupported(format)).supported))
    ) {
      throw new DOMException("this browser cannot decode it.", "NotSupportedError");
    }
    const audio = (context ??= new AudioContext());
    await audio.resume();
    signal.throwIfAborted();
    const output = (this.#output = new GainNode(audio, { gain: Number(!this.#muted) }));
    output.connect(audio.destination);
    // The pictures have run on while the sound card started.
    const zero = audio.currentTime - (performance.now() - since) / 1000 - (audio.outputLatency || 0);
    const whenOf = (frame: Frame): number => zero + Number(frame.timestamp - from) / 1e9;

    let end = 0;
    const schedule = (buffer: AudioBuffer, when: number): void => {
      // Containers round their timestamps, and buffers that do not abut would click.
      if (Math.abs(when - end) < DRIFT_ALLOWED) when = end;
      end = when + buffer.duration;
      if (end <= audio.currentTime) return;
      const source = new AudioBufferSourceNode(audio, { buffer });
      source.connect(output);
      const late = Math.max(audio.currentTime - when, 0);
      source.start(when + late, late);
    };
    // A decoder counts its own time, which takes no notice of gaps.
    const times: number[] = [];
    let failure: Error | undefined;
    const decoder = format.pcm
      ? undefined
      : new AudioDecoder({
          output: (data) => schedule(fromDecoded(data), times.shift() ?? end),
          error: (error) => (failure = error),
        });
    decoder?.configure(format);
    try {
      for (let next = from; ; await sleep(200, signal)) {
        for await (const frames of track.stretches(next)) {
          const span = spanOf(frames);
          next = span.end;
          for await (const frame of track.flow.read(span, { signal })) {
            const early = whenOf(frame) - audio.currentTime - SCHEDULED_AHEAD;
            if (early > 0) await sleep(1000 * early, signal);
            signal.throwIfAborted();
            if (failure) throw failure;
            if (decoder) {
              times.push(whenOf(frame));
              decoder.decode(
                new EncodedAudioChunk({
                  type: "key",
                  timestamp: Math.round(1e6 * whenOf(frame)),
                  data: frame.data,
                }),
              );
            } else schedule(fromPcm(frame.data, format), whenOf(frame));
          }
        }
        signal.throwIfAborted();
        if (!track.recording) return await decoder?.flush();
      }
    } finally {
      if (decoder?.state === "configured") decoder.close();
    }
  }
}
