export { Client, type ClientOptions, type FlowFilter, type NewFlow } from "./client.ts";
export {
  BadRequest,
  Conflict,
  Damaged,
  DigestMismatch,
  FlowNotFound,
  Forbidden,
  FrameNotFound,
  FramewellError,
  NotFound,
  ReadOnly,
  StoreFull,
  TooLarge,
  Unauthorized,
  Unavailable,
  WriteFailed,
  type FailedFrame,
} from "./errors.ts";
export type { ClipOptions } from "./editing/clip.ts";
export type { Follower, FollowOptions } from "./follower.ts";
export { Flow, type GetOptions, type Summary, type UrlOptions } from "./flow.ts";
export type { Frame, FrameData, FrameInfo, WriteOptions } from "./frame.ts";
export type { FlowChanges, FlowMetadata } from "./metadata.ts";
export type { Rate } from "./rate.ts";
export { release } from "./buffer-pool.ts";
export type { Transfer } from "./store.ts";
export { formatTimerange, formatTimestamp, parseTimerange, parseTimestamp } from "./time.ts";
export type { Range, Time, TimeRange } from "./time.ts";
export type { TokenSource } from "./tokens.ts";
export type { Writer, WriterOptions } from "./writer.ts";
