// Unhandled rejections and uncaught exceptions. Node would end the process, and every job in it.
// Here the job that made one is charged with it, if it still runs, and no other job is.
import { type Origin, origins } from "./current.js";
import { describe } from "./describe.js";
import { Suspended } from "./errors.js";
import { type Hooks, report, reportFailure } from "./hooks.js";
import { idOf } from "./link.js";
import type { Run } from "./run.js";

let isWatching = false;
let charged: ((run: Run) => void) | undefined;

/** @internal */
export function onCharge(listener: (run: Run) => void): void {
  charged = listener;
}

/**
 * @internal What no job made is left to Node and the application. But given `hooks`, the process is
 * there only for jobs, and a rejection that no job made is reported to them and ends nothing.
 */
export function watchStrays(hooks?: Hooks): void {
  if (hooks) process.on("unhandledRejection", (error) => stray(error, origins.getStore(), hooks));
  if (isWatching) return;
  isWatching = true;
  process.on("uncaughtExceptionMonitor", (error) => {
    const origin = origins.getStore();
    if (origin?.run === undefined) return;
    // Node looks for listeners after this event, and ends the process if there is none.
    process.once("uncaughtException", () => {});
    stray(error, origin);
  });
}

function stray(error: unknown, origin: Origin | undefined, fallback?: Hooks): void {
  // This is a wait that the task has yet to await, and the run knows of it.
  if (error instanceof Suspended) return;
  const run = origin?.run;
  if (run?.failure && run.failure.error === error) return;
  const open = (origin?.chunk ?? (run ? [run] : [])).filter((each) => !each.ended && !each.failure);
  for (const each of open) {
    each.charge(error);
    charged?.(each);
    // The hooks hear of it now, since the job may never end.
    void reportFailure(each);
  }
  if (open.length > 0) return;
  const whose = run ? `job ${idOf(run.job)} (${run.job.kind}) left behind` : "no job made";
  console.error(`pgrondo: a stray error that ${whose}: ${describe(error)}`);
  const hooks = run?.running?.hooks ?? fallback;
  if (hooks && !origin?.inErrorHook) void report(hooks, error, run);
}
