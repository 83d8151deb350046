import { formatTimestamp } from "./time.ts";

/** Any failure that the service reports, or that lies on the way to it. */
export class FramewellError extends Error {
  override name = "FramewellError";
  /** The HTTP status, where there was a reply. */
  readonly status: number | undefined;
  /** The `type` of the service's error body. */
  readonly type: string | undefined;

  constructor(message: string, details: { status?: number; type?: string; cause?: unknown } = {}) {
    super(message, details.cause === undefined ? undefined : { cause: details.cause });
    this.status = details.status;
    this.type = details.type;
  }
}

export class BadRequest extends FramewellError {
  override name = "BadRequest";
}
/** The bytes changed on their way, each time that they were sent. */
export class DigestMismatch extends BadRequest {
  override name = "DigestMismatch";
}
export class TooLarge extends FramewellError {
  override name = "TooLarge";
}
export class Unauthorized extends FramewellError {
  override name = "Unauthorized";
}
export class Forbidden extends FramewellError {
  override name = "Forbidden";
}
export class ReadOnly extends Forbidden {
  override name = "ReadOnly";
}
export class NotFound extends FramewellError {
  override name = "NotFound";
}
export class FlowNotFound extends NotFound {
  override name = "FlowNotFound";
}
export class FrameNotFound extends NotFound {
  override name = "FrameNotFound";
}
/** Other bytes are stored at that time. */
export class Conflict extends FramewellError {
  override name = "Conflict";
}
/** Stored bytes are missing, or fail their CRC. */
export class Damaged extends FramewellError {
  override name = "Damaged";
}
/** Bytes that arrived wrong. Only reading them again tells a bad link from damage in the store. */
export class CorruptRead extends Damaged {}
export class StoreFull extends FramewellError {
  override name = "StoreFull";
}
/** The service could not be reached, or stayed overloaded, for as long as the client retries. */
export class Unavailable extends FramewellError {
  override name = "Unavailable";
}

export interface FailedFrame {
  timestamp: bigint;
  error: FramewellError;
}

/** The service refused some of a writer's frames. */
export class WriteFailed extends FramewellError {
  override name = "WriteFailed";
  readonly failures: readonly FailedFrame[];

  constructor(failures: readonly [FailedFrame, ...FailedFrame[]]) {
    const [{ timestamp, error }] = failures;
    const count = failures.length === 1 ? "1 frame was" : `${failures.length} frames were`;
    super(`${count} not stored, the first at ${formatTimestamp(timestamp)}: ${error.message}`, {
      cause: error,
    });
    this.failures = failures;
  }
}

/** A signed URL did not work. `status` is absent if the store gave no reply, or CORS hid it. */
export class StoreRefused extends FramewellError {}

export interface ErrorBody {
  type?: string;
  summary?: string;
}

const BY_TYPE = new Map(
  Object.entries({
    FlowNotFound,
    FrameNotFound,
    Damaged,
    DigestMismatch,
    ReadOnly,
    SegmentOverlap: Conflict,
    NewerFormat: FramewellError,
  }),
);
const BY_STATUS: Record<number, typeof FramewellError> = {
  400: BadRequest,
  401: Unauthorized,
  403: Forbidden,
  404: NotFound,
  408: Unavailable,
  409: Conflict,
  413: TooLarge,
  429: Unavailable,
  500: Unavailable,
  502: Unavailable,
  503: Unavailable,
  504: Unavailable,
  507: StoreFull,
};

export function errorFor(status: number, { type, summary }: ErrorBody): FramewellError {
  const kind = BY_TYPE.get(type ?? "") ?? BY_STATUS[status] ?? FramewellError;
  return new kind(summary ?? `The service answered ${status}.`, { status, type });
}
