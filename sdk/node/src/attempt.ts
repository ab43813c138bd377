// Calls a task for one attempt: as the current job, inside its trace and its middleware.
import { startChunkOfOne } from "./chunk.js";
import { Context } from "./context.js";
import { origins } from "./current.js";
import { report, type Runnable, withMiddleware } from "./hooks.js";
import { isThenable, type Link, type Run } from "./run.js";
import { traced } from "./tracing.js";

/** @internal The outcome's line, once the error hooks have heard of a failure. It never throws. */
export function perform(task: Runnable, run: Run, link: Link): string | Promise<string> {
  let result: unknown;
  try {
    result = start(task, run, link);
  } catch (error) {
    return reported(task, run, run.threw(error));
  }
  if (!(result instanceof Promise)) return reported(task, run, run.returned(result));
  return result.then(
    (value) => reported(task, run, run.returned(value)),
    (error: unknown) => reported(task, run, run.threw(error)),
  );
}

function reported(task: Runnable, run: Run, line: string): string | Promise<string> {
  const { hooks } = task.running;
  if (run.failure === null || hooks.onError.length === 0) return line;
  return report(hooks, run.failure.error, run).then(() => line);
}

/** @internal Returns or throws what the task does. A task that returns no promise costs none. */
export function start(task: Runnable, run: Run, link: Link): unknown {
  if (task.running.chunk !== undefined) return startChunkOfOne(task, run, link);
  run.running = task.running;
  const ctx = (run.context = new Context(run, link));
  const origin = { run };
  if (run.job.meta?.traceparent === undefined) return origins.run(origin, call, task, run, ctx);
  return origins.run(origin, traced, run.job, () => call(task, run, ctx));
}

function call(task: Runnable, run: Run, ctx: Context): unknown {
  let result: unknown;
  try {
    const { middleware } = task.running.hooks;
    if (middleware.length === 0) result = handle(task, ctx);
    else result = withMiddleware(middleware, ctx, () => handle(task, ctx));
  } catch (error) {
    if (run.flow === null) throw error;
    result = Promise.reject(error);
  }
  if (run.flow === null && !isThenable(result)) return result;
  return Promise.resolve(result).then(
    (value) => (run.flow === null ? value : run.flow.end().then(() => value)),
    async (error: unknown) => {
      await run.flow?.end({ error });
      throw error;
    },
  );
}

function handle(task: Runnable, ctx: Context): unknown {
  const { parseResult } = task.running;
  const result = callHandler(task, ctx);
  if (parseResult === undefined) return result;
  return isThenable(result) ? result.then(parseResult) : parseResult(result);
}

function callHandler(task: Runnable, ctx: Context): unknown {
  if (task.parseArgs === undefined) return task.handler(ctx.args as never, ctx);
  const withArgs = (args: unknown): unknown =>
    task.handler(args as never, Object.assign(ctx, { args }));
  const args = task.parseArgs(ctx.args);
  return isThenable(args) ? args.then(withArgs) : withArgs(args);
}
