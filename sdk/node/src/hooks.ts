// What an application can say about how its tasks run.
import type { ChunkJob } from "./chunk.js";
import type { Context } from "./context.js";
import type { Duration } from "./errors.js";

/** Runs around every attempt. Return what `next` resolves to, and let what it throws pass. */
export type Middleware = (ctx: Context, next: () => Promise<unknown>) => unknown;

/** Hears of a failure. `ctx` is undefined for a stray error that no job made. */
export type ErrorHook = (error: unknown, ctx: Context | undefined) => unknown;

/**
 * Which errors are worth another attempt: those of the listed classes, or those for which the
 * function says `true` or gives a delay. Any other makes the job `dead` at once.
 */
export type RetryPolicy =
  | readonly (abstract new (...args: never[]) => unknown)[]
  | ((error: unknown, ctx: Context) => boolean | Duration);

/** The options of a task that the worker keeps, and that are not stored with a job. */
export interface RunOptions {
  retryOn?: RetryPolicy;
}

export interface ChunkOptions extends RunOptions {
  /** The most jobs that the handler gets at once. */
  chunk: number;
  /** How long the first job may wait for others. */
  chunkWait?: Duration;
}

export type ChunkHandler<A, R> = (jobs: ChunkJob<A, R>[]) => unknown;

/** @internal An app's hooks. Its tasks share this object, so a hook may be added after them. */
export interface Hooks {
  middleware: Middleware[];
  onError: ErrorHook[];
}

/** @internal */
export interface Running extends Partial<ChunkOptions> {
  hooks: Hooks;
}

/** @internal All that the worker needs of a task. */
export interface Runnable {
  readonly kind: string;
  readonly handler: (args: never, ctx: Context) => unknown;
  readonly running: Running;
  /** Turns stored args into the handler's. It may return a promise, and throws `Fatal` to refuse. */
  readonly parseArgs?: ((args: unknown) => unknown) | undefined;
}
