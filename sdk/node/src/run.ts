// One attempt at a job: what it was given, and how its end is put in the protocol's words.
import type { Context } from "./context.js";
import { describe } from "./describe.js";
import {
  CallFailed,
  Cancelled,
  type Duration,
  Fatal,
  Refused,
  Retry,
  Snooze,
  Unstorable,
} from "./errors.js";
import type { Flow } from "./flow.js";
import type { Running } from "./hooks.js";
import type { JobFrame, StopReason } from "./link.js";
import { seconds, stringify } from "./values.js";

const LARGEST_RESULT = 32 << 20;

/** The outcome of a run that goes on later. */
export interface Suspension {
  type: "snoozed" | "waiting";
  signal?: string;
  signals?: string[];
  calls?: string[];
  delay: number | null | undefined;
}

/** The JSON of what a task or a step returned. */
export function storable(value: unknown, what: string): string {
  let text: string;
  try {
    text = stringify(value, what);
  } catch (error) {
    throw new Unstorable((error as Error).message);
  }
  // The database would fail only this attempt, and the next would repeat the work.
  const bytes = Buffer.byteLength(text);
  if (bytes > LARGEST_RESULT) {
    throw new Unstorable(`cannot store ${what}: its ${bytes} bytes are over 32 MiB`);
  }
  return text;
}

export class Run {
  stopReason: StopReason | null = null;
  /** Set by a sleep or a wait. It is the outcome even if the task catches what unwinds it. */
  suspension: Suspension | null = null;
  /** The error that the attempt is charged with, once there is one. */
  failure: { error: unknown; reported?: Promise<void> } | null = null;
  /** True once the outcome is decided. */
  ended = false;
  context: Context | undefined;
  /** @internal */
  running: Running | undefined;
  /** What the schema of the args last read, and what it made of that. */
  args: { given: unknown; parsed: unknown } | null = null;
  /** What the task passed to `ctx.complete`, and the JSON that is stored of it. */
  completion: { given: unknown; stored: string | null } | null = null;
  /** Made by the first step or wait. */
  flow: Flow | null = null;
  /** Interrupts the handler of the chunk that this job is in. */
  chunk: AbortController | null = null;
  #abort: AbortController | null = null;

  constructor(readonly job: JobFrame) {}

  /** Made on demand, since it costs more than a no-op job. */
  get signal(): AbortSignal {
    if (this.#abort === null) {
      this.#abort = new AbortController();
      if (this.stopReason !== null) this.stop(this.stopReason);
      else if (this.failure !== null) this.#abort.abort(this.failure.error);
    }
    return this.#abort.signal;
  }

  stop(reason: StopReason): void {
    this.stopReason ??= reason;
    this.#abort?.abort(new Cancelled(this.stopReason));
    if (reason !== "cancel") this.chunk?.abort(new Cancelled(reason));
  }

  /** Fails the attempt with an error that its handler never saw, whatever the handler does next. */
  charge(error: unknown): void {
    this.failure ??= { error };
    this.#abort?.abort(error);
    this.chunk?.abort(error);
  }

  /** A task that has given its result to `ctx.complete` need not return it too. */
  resultOf(returned: unknown): unknown {
    return returned === undefined ? this.completion?.given : returned;
  }

  returned(result: unknown): string {
    this.ended = true;
    if (this.failure !== null) return this.threw(this.failure.error);
    if (this.suspension !== null) return this.#line(this.suspension);
    const head = `{"type":"completed","id":${this.job.id}`;
    if (result === undefined || result === null) return `${head}}\n`;
    try {
      return `${head},"result":${storable(result, "the result")}}\n`;
    } catch (error) {
      return this.#failed(error);
    }
  }

  threw(thrown: unknown): string {
    this.ended = true;
    const error = this.failure === null ? thrown : this.failure.error;
    if (this.stopReason !== null) {
      if (this.stopReason === "timeout") this.failure ??= { error };
      return this.#line({ type: "stopped", error: describe(error) });
    }
    if (this.failure === null && this.suspension !== null) return this.#line(this.suspension);
    if (!(error instanceof Snooze)) return this.#failed(error);
    this.failure = null;
    try {
      seconds(error.delay);
    } catch (fault) {
      return this.#failed(
        new TypeError(`a Snooze needs a delay: ${(fault as Error).message}`, { cause: error }),
      );
    }
    return this.#line({ type: "snoozed", delay: error.delay, scope: error.scope });
  }

  #failed(error: unknown): string {
    this.failure ??= { error };
    const outcome = { type: "failed", error: describe(error) };
    try {
      const next = this.#nextAttempt(error);
      // The supervisor would refuse the whole outcome, and store its complaint in place of the error.
      if (next.delay != null) seconds(next.delay);
      return this.#line({ ...outcome, ...next });
    } catch (fault) {
      outcome.error += `\nThe task's retry policy then threw ${describe(fault)}`;
      return this.#line(outcome);
    }
  }

  #nextAttempt(error: unknown): { fatal?: true; delay?: Duration | null | undefined } {
    if ([Fatal, Refused, Unstorable].some((kind) => error instanceof kind)) return { fatal: true };
    if (error instanceof Retry) return { delay: error.delay };
    // A policy is about the task's own errors, and must not let an outage of the queue kill a job.
    if (error instanceof CallFailed && error.code !== "invalid") return {};
    const { retryOn, retryDelay } = this.running ?? {};
    const retries =
      typeof retryOn === "function"
        ? retryOn(error)
        : (retryOn?.some((kind) => error instanceof kind) ?? true);
    return retries ? { delay: retryDelay?.(this.job.attempt, error) } : { fatal: true };
  }

  #line<T extends { type: string }>({ type, ...rest }: T): string {
    try {
      return `${stringify({ type, id: this.job.id, ...rest }, "the outcome")}\n`;
    } catch (error) {
      this.failure ??= { error };
      return this.#line({ type: "failed", error: describe(error) });
    }
  }
}
