// Several jobs of one kind in one call of the handler. Each keeps its own outcome.
import type { Context } from "./context.js";

/** One job of a chunk. If the handler returns without a word on it, it has succeeded. */
export interface ChunkJob<A = unknown, R = unknown> extends Context {
  readonly args: A;
  /** Complete this job, even if the handler later throws. */
  succeed(result?: R): void;
  /** End this job's attempt as if it had thrown `error`. */
  fail(error: unknown): void;
}
