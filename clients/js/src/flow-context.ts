import type { Connection } from "./connection.ts";
import type { Rate } from "./rate.ts";
import type { Store } from "./store.ts";

/** What the reading and writing functions need to know about one flow. */
export interface FlowContext {
  connection: Connection;
  store: Store;
  /** `/flows/{id}` */
  path: string;
  rate: Rate | undefined;
  /** Whether signed URLs lead to a bucket, and not back to the service's /media route. */
  direct: boolean;
  /** Whether its objects are in the stream format, and so can hold many frames. */
  packed: boolean;
}
