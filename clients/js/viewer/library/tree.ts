/** The index of a card or a data set. docs/storage-format.md gives the format. */

import { decode } from "@msgpack/msgpack";
import { sha1 } from "@noble/hashes/legacy.js";
import { bytesToHex, concatBytes, hexToBytes, utf8ToBytes } from "@noble/hashes/utils.js";
import type { Flow, FlowMetadata } from "../../src/index.ts";
import { SECOND } from "../../src/time.ts";
import { client } from "../service/session.ts";

/** The index's frames lie before this time. */
const FIRST_BYTE = 10n * SECOND;

type Count = number | bigint;
type Row = [
  Uint8Array,
  Entry["kind"],
  Count,
  Count,
  Count,
  Count,
  string?,
  Count?,
  string?,
  boolean?,
  Uint8Array?,
];

export interface Entry {
  /** With a character for each of its bytes, since a disk's names need not be UTF-8. */
  path: string;
  kind: "folder" | "link" | "bytes" | "frame" | "movie";
  /** A folder's is that of all the files in it. */
  size: number;
  modified: Date;
  /** False for a movie with no original. */
  isKept: boolean;
  /** The time of its first byte in the tree's flow, or of its frame in `flow`. */
  at: bigint;
  flow: string;
  target: string;
}

export function isTree({ tags }: FlowMetadata): boolean {
  return tags?.framewell_tree !== undefined;
}

const pathOf = (bytes: Uint8Array): string => String.fromCharCode(...bytes);
export const parentOf = (path: string): string => path.slice(0, Math.max(path.lastIndexOf("/"), 0));

/** A path's bytes as text. */
export function readable(path: string): string {
  return new TextDecoder().decode(Uint8Array.from(path, (byte) => byte.charCodeAt(0)));
}

export function nameOf(path: string): string {
  return readable(path.slice(path.lastIndexOf("/") + 1));
}

/** A snapshot's flow has the UUID version 5 of the flow's id, in the namespace of the snapshot's. */
function idInSnapshot(snapshot: string, id: string): string {
  const hash = sha1(concatBytes(hexToBytes(snapshot.replaceAll("-", "")), utf8ToBytes(id))).slice(0, 16);
  [hash[6], hash[8]] = [(hash[6]! & 15) | 0x50, (hash[8]! & 63) | 0x80];
  return bytesToHex(hash).replace(/^(.{8})(.{4})(.{4})(.{4})/, "$1-$2-$3-$4-");
}

export class Tree {
  readonly #entries = new Map<string, Entry>();
  #frames = 0n;

  constructor(readonly flow: Flow) {
    const version = String(flow.metadata.tags?.framewell_tree);
    if (version !== "1") throw new Error(`This tree is in format ${version}. Upgrade Framewell.`);
  }

  /** Reads what has been added to the index, and says whether anything has. */
  async refresh(signal: AbortSignal): Promise<boolean> {
    const before = this.#frames;
    const snapshot = (this.flow.metadata.snapshot as { id: string } | undefined)?.id;
    for await (const frame of this.flow.read({ start: before, end: FIRST_BYTE }, { signal })) {
      if (frame.timestamp !== this.#frames)
        throw new Error("This tree lacks a part of its index. If frames were removed from it, undo that.");
      for (const row of decode(frame.data, { useBigInt64: true }) as Row[]) {
        const [bytes, kind, size, modified, , , hash, at = 0, flow = "", , target] = row;
        const path = pathOf(bytes);
        this.#entries.set(path, {
          path,
          kind,
          size: kind === "folder" || kind === "link" ? 0 : Number(size),
          modified: new Date(Number(modified) / 1e6),
          isKept: !!hash,
          at: BigInt(at),
          flow: flow && snapshot ? idInSnapshot(snapshot, flow) : flow,
          target: target ? readable(pathOf(target)) : "",
        });
      }
      this.#frames++;
    }
    return this.#frames > before;
  }

  /** Folders first, then by name. Undefined if there is no such folder. */
  list(folder: string): Entry[] | undefined {
    const prefix = folder && `${folder}/`;
    const found = new Map<string, Entry>();
    const sizes = new Map<string, number>();
    for (const entry of this.#entries.values()) {
      if (!entry.path || !entry.path.startsWith(prefix)) continue;
      const slash = entry.path.indexOf("/", prefix.length);
      const path = slash < 0 ? entry.path : entry.path.slice(0, slash);
      sizes.set(path, (sizes.get(path) ?? 0) + entry.size);
      // An ingest that is under way may have indexed a file, but not yet its folder.
      if (!found.has(path)) found.set(path, this.#entries.get(path) ?? { ...entry, path, kind: "folder" });
    }
    if (folder && (this.#entries.get(folder)?.kind ?? (found.size ? "folder" : "")) !== "folder")
      return undefined;
    const byName = new Intl.Collator("en", { numeric: true });
    return [...found.values()]
      .map((entry) => (entry.kind === "folder" ? { ...entry, size: sizes.get(entry.path)! } : entry))
      .sort(
        (a, b) => Number(b.kind === "folder") - Number(a.kind === "folder") || byName.compare(a.path, b.path),
      );
  }

  /** Of a plain file or a still. */
  async read(entry: Entry): Promise<Blob> {
    const flow = entry.flow ? await client.flow(entry.flow) : this.flow;
    const end = entry.at + BigInt(entry.kind === "bytes" ? entry.size : 1);
    // A Blob for each frame, since the browser can keep those on disk.
    const parts: Blob[] = [];
    for await (const { data } of flow.read({ start: entry.at, end })) parts.push(new Blob([data]));
    const file = new Blob(parts);
    if (file.size === entry.size) return file;
    throw new Error(
      `The bytes of ${nameOf(entry.path)} have been removed or replaced. Undo that, or ingest it again.`,
    );
  }
}
