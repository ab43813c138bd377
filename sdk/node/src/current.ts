// Which job the running code belongs to, across every await and callback.
import { AsyncLocalStorage } from "node:async_hooks";
import type { Context } from "./context.js";
import type { Run } from "./run.js";

/** @internal */
export interface Origin {
  /** Undefined in an error hook that hears of no job. */
  run: Run | undefined;
  /** True in the work of a step. */
  inStep?: boolean;
  /** For each step that this code is inside, the number of its last wait for each signal. */
  waitCounts?: Map<string, number>[];
  inErrorHook?: boolean;
  /** In a chunk's handler, all of its jobs. `run` is then the first. */
  chunk?: Run[];
}

/** @internal */
export const origins = new AsyncLocalStorage<Origin>();

/** The context of the job that this code runs for, however deep in its calls. */
export function currentJob(): Context | undefined {
  const origin = origins.getStore();
  return origin?.chunk ? undefined : origin?.run?.context;
}

/** The fields that tie a line of a log to the current job. Use it as `pino({ mixin: jobFields })`. */
export function jobFields(): { job?: number; kind?: string; attempt?: number } {
  const ctx = currentJob();
  return ctx ? { job: ctx.id, kind: ctx.kind, attempt: ctx.attempt } : {};
}
