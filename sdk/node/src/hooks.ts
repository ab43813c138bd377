// What an application can say about how its tasks run.
import type { Context } from "./context.js";
import { origins } from "./current.js";
import { describe } from "./describe.js";
import type { Producer } from "./enqueue.js";
import type { Duration } from "./errors.js";
import type { Run } from "./run.js";
import { isThenable, seconds } from "./values.js";

/** Runs around every attempt. Return what `next` resolves to, and let what it throws pass. */
export type Middleware = (ctx: Context, next: () => Promise<unknown>) => unknown;

/** Hears of a failure. `ctx` is undefined for a stray error that no job made. */
export type ErrorHook = (error: unknown, ctx: Context | undefined) => unknown;

/** The options of a task that the worker keeps, and that are not stored with a job. */
export interface RunOptions {
  /** The errors that are worth another attempt, by class or by a test. Any other is fatal. */
  retryOn?: readonly (abstract new (...args: never[]) => unknown)[] | ((error: unknown) => boolean);
  /** Gets the attempt, from 1, and its error. Its answer, if it has one, replaces `backoff`. */
  retryDelay?: (attempt: number, error: unknown) => Duration | null | undefined;
}

export interface ChunkOptions extends RunOptions {
  /** The most jobs that the handler gets at once. */
  chunk: number;
  /** How long the first job may wait for others. */
  chunkWait?: Duration;
}

/** @internal An app's hooks. Its tasks share this object, so a hook may be added after them. */
export interface Hooks {
  middleware: Middleware[];
  onError: ErrorHook[];
}

/** @internal */
export interface Running extends Partial<ChunkOptions> {
  hooks: Hooks;
  producer: Producer;
  /** Turns what the handler gave into what is stored, as `parseArgs` does for args. */
  parseResult?: ((result: unknown) => unknown) | undefined;
}

/** @internal All that the worker needs of a task. */
export interface Runnable {
  readonly kind: string;
  readonly handler: (args: never, ctx: Context) => unknown;
  readonly running: Running;
  /** Turns stored args into the handler's. It may return a promise, and throws `Fatal` to refuse. */
  readonly parseArgs?: ((args: unknown) => unknown) | undefined;
}

/** @internal Refuses at the task's definition what would otherwise fail its jobs. */
export function checkRunning({ retryOn, retryDelay, chunk, chunkWait }: Running): void {
  const isFunction = (value: unknown): boolean => typeof value === "function";
  const isClass = (value: unknown): boolean =>
    typeof value === "function" && (value === Error || value.prototype instanceof Error);
  const usable = Array.isArray(retryOn)
    ? retryOn.every(isFunction)
    : retryOn === undefined || (isFunction(retryOn) && !isClass(retryOn));
  if (!usable) throw new TypeError("retryOn takes an array of error classes, or a function");
  if (retryDelay !== undefined && !isFunction(retryDelay)) {
    throw new TypeError(
      "retryDelay takes a function of (attempt, error): a duration goes in backoff",
    );
  }
  if (chunk !== undefined && !(Number.isInteger(chunk) && chunk >= 1)) {
    throw new TypeError(`chunk takes a whole number from 1, not ${String(chunk)}`);
  }
  if (chunkWait !== undefined) {
    if (chunk === undefined) throw new TypeError("chunkWait needs chunk");
    seconds(chunkWait);
  }
}

/** @internal */
export function withMiddleware(all: Middleware[], ctx: Context, handle: () => unknown): unknown {
  return all.reduceRight<() => unknown>(
    (inner, middleware) => () => around(middleware, ctx, inner),
    handle,
  )();
}

/** What `next` gives. Even `await` calls the `then` of a subclass, so it knows who looks at it. */
class Watched<T> extends Promise<T> {
  /** Shared with the promises that are chained to this one. */
  watch = { hasFailed: false, isCaught: false };

  static of(work: () => unknown): Watched<unknown> {
    const watched = new Watched((resolve) => resolve(work()));
    watched.catch(() => (watched.watch.hasFailed = true));
    watched.watch.isCaught = false;
    return watched;
  }

  override then<A = T, B = never>(
    onValue?: ((value: T) => A | PromiseLike<A>) | null,
    onError?: ((error: unknown) => B | PromiseLike<B>) | null,
  ): Promise<A | B> {
    if (onError) this.watch.isCaught = true;
    return Object.assign(super.then(onValue, onError), { watch: this.watch });
  }

  /** It calls `then` with an `onError`, which only passes the error on. */
  override finally(onEnd?: (() => void) | null): Promise<T> {
    const { isCaught } = this.watch;
    const chained = super.finally(onEnd);
    this.watch.isCaught = isCaught;
    return chained;
  }
}

/** One that returns nothing, as is usual in Koa or Express, neither drops the result nor ends the job early. */
async function around(
  middleware: Middleware,
  ctx: Context,
  inner: () => unknown,
): Promise<unknown> {
  const calls: Watched<unknown>[] = [];
  const returned = middleware(ctx, () => {
    const call = Watched.of(inner);
    calls.push(call);
    return call;
  });
  const result = isThenable(returned) ? await returned : returned;
  for (const call of calls) if (!call.watch.isCaught) await call;
  const latest = calls.at(-1);
  // If it has failed by now, the middleware has seen that, and chose to swallow it.
  return result !== undefined || latest?.watch.hasFailed ? result : latest;
}

/** @internal Tells every error hook. One that fails changes nothing for the job, or the others. */
export async function report(hooks: Hooks, error: unknown, run: Run | undefined): Promise<void> {
  const tell = async (hook: ErrorHook): Promise<void> => {
    try {
      await hook(error, run?.context);
    } catch (fault) {
      console.error(`pgrondo: an error hook threw ${describe(fault)}`);
    }
  };
  await origins.run({ run, inErrorHook: true }, () => Promise.all(hooks.onError.map(tell)));
}

/** @internal Reports the error that `run` is charged with, if any, and only once. */
export function reportFailure(run: Run): Promise<void> | undefined {
  const { failure, running } = run;
  if (failure === null || !running?.hooks.onError.length) return undefined;
  return (failure.reported ??= report(running.hooks, failure.error, run));
}
