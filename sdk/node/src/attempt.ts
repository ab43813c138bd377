// Calls a task for one attempt, inside its trace and its middleware.
import { Context } from "./context.js";
import type { Runnable } from "./hooks.js";
import type { Link, Run } from "./run.js";
import { traced } from "./tracing.js";

/** @internal Returns or throws what the task does. */
export function start(task: Runnable, run: Run, link: Link): unknown {
  const { job } = run;
  const ctx = new Context(run, link);
  const call = task.running.hooks.middleware.reduceRight<() => unknown>(
    (inner, middleware) => () => middleware(ctx, async () => inner()),
    () => task.handler(job.args as never, ctx),
  );
  return job.meta?.traceparent === undefined ? call() : traced(job, call);
}
