// Calls a task for one attempt: as the current job, inside its trace and its middleware.
import { startChunkOfOne } from "./chunk.js";
import { Context } from "./context.js";
import { origins } from "./current.js";
import { reportFailure, type Runnable, withMiddleware } from "./hooks.js";
import type { Link } from "./link.js";
import type { Run } from "./run.js";
import { traced } from "./tracing.js";
import { isThenable } from "./values.js";

/** @internal The outcome's line, once the error hooks have heard of a failure. It never throws. */
export function perform(task: Runnable, run: Run, link: Link): Promise<string> {
  return new Promise((resolve) => performThen(task, run, link, resolve));
}

/**
 * @internal The same with a callback, which is called at once if the task returns no promise.
 * Keeping track of the current job makes every promise dear, so an async task gets just one more.
 */
export function performThen(
  task: Runnable,
  run: Run,
  link: Link,
  done: (line: string) => void,
): void {
  const deliver = (line: string): void => {
    const reported = reportFailure(run);
    if (reported === undefined) done(line);
    else void reported.then(() => done(line));
  };
  const returned = (value: unknown): void => {
    if (run.flow === null) deliver(run.returned(value));
    else void run.flow.end().then(() => deliver(run.returned(value)));
  };
  const threw = (error: unknown): void => {
    if (run.flow === null) deliver(run.threw(error));
    else void run.flow.end({ error }).then(() => deliver(run.threw(error)));
  };
  let result: unknown;
  try {
    result = enter(task, run, link);
    if (isThenable(result)) return void Promise.resolve(result).then(returned, threw);
  } catch (error) {
    return threw(error);
  }
  returned(result);
}

/** @internal Returns or throws what the task does, once none of its steps is under way. */
export async function start(task: Runnable, run: Run, link: Link): Promise<unknown> {
  let result: unknown;
  try {
    result = await enter(task, run, link);
  } catch (error) {
    await run.flow?.end({ error });
    throw error;
  }
  await run.flow?.end();
  return result;
}

function enter(task: Runnable, run: Run, link: Link): unknown {
  if (task.running.chunk !== undefined) return startChunkOfOne(task, run, link);
  run.running = task.running;
  const ctx = (run.context = new Context(run, link));
  if (run.job.meta?.traceparent === undefined) return origins.run({ run }, call, task, run, ctx);
  return origins.run({ run }, traced, run.job, () => call(task, run, ctx));
}

function call(task: Runnable, run: Run, ctx: Context): unknown {
  const { middleware } = task.running.hooks;
  if (middleware.length === 0) return handle(task, run, ctx);
  const { parseResult } = task.running;
  if (parseResult === undefined)
    return withMiddleware(middleware, ctx, () => handle(task, run, ctx));
  // A schema that transforms must not be given its own output.
  const checked: unknown[] = [];
  const result = withMiddleware(middleware, ctx, async () => {
    const value = await handle(task, run, ctx);
    checked.push(value);
    return value;
  });
  return Promise.resolve(result).then((value) =>
    checked.includes(value) ? value : parseResult(run.resultOf(value)),
  );
}

function handle(task: Runnable, run: Run, ctx: Context): unknown {
  const { parseResult } = task.running;
  const result = callHandler(task, run, ctx);
  if (parseResult === undefined) return result;
  const parse = (returned: unknown): unknown => parseResult(run.resultOf(returned));
  return isThenable(result) ? result.then(parse) : parse(result);
}

function callHandler(task: Runnable, run: Run, ctx: Context): unknown {
  if (task.parseArgs === undefined) return task.handler(ctx.args as never, ctx);
  // Middleware may call `next` again, and may have replaced the args.
  const given =
    run.args !== null && Object.is(ctx.args, run.args.parsed) ? run.args.given : ctx.args;
  const withArgs = (args: unknown): unknown => {
    run.args = { given, parsed: args };
    return task.handler(args as never, Object.assign(ctx, { args }));
  };
  const args = task.parseArgs(given);
  return isThenable(args) ? args.then(withArgs) : withArgs(args);
}
