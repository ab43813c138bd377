// Several jobs of one kind in one call of the handler. Each keeps its own outcome.
import { bindOnRead, Context } from "./context.js";
import { origins } from "./current.js";
import { Fatal } from "./errors.js";
import { Flow } from "./flow.js";
import { reportFailure, type Runnable, withMiddleware } from "./hooks.js";
import type { Link } from "./link.js";
import type { Run } from "./run.js";
import { traced } from "./tracing.js";

/** One job of a chunk. If the handler returns without a word on it, it has succeeded. */
export interface ChunkJob<A = unknown, R = unknown> extends Omit<
  Context,
  "sleep" | "waitForSignal" | "waitForAny" | "call" | "gather"
> {
  readonly args: A;
  /** Complete this job, even if the handler later throws. */
  succeed(result?: R): void;
  /** End this job's attempt as if it had thrown `error`. */
  fail(error: unknown): void;
}

/** `signal` aborts on a timeout or a shutdown. A cancel aborts only that job's own `signal`. */
export type ChunkHandler<A, R> = (
  jobs: ChunkJob<A, R>[],
  chunk: { signal: AbortSignal },
) => unknown;

type Verdict = { result: unknown } | { error: unknown };

class Member extends Context implements ChunkJob {
  readonly #say: (verdict: Verdict) => void;

  static {
    bindOnRead(this.prototype);
  }

  constructor(run: Run, link: Link, say: (verdict: Verdict) => void) {
    super(run, link);
    this.#say = say;
  }

  succeed(result?: unknown): void {
    this.#say({ result });
  }

  fail(error: unknown): void {
    this.#say({ error });
  }
}

/** A wait unwinds the handler, and so the other jobs with it. */
class FlowWithoutWaits extends Flow {
  override wait(): never {
    throw new Fatal("a job of a chunk cannot sleep or wait: use job.fail(new Snooze(delay))");
  }
}

/** @internal The outcomes' lines. It never throws. */
export async function performChunk(task: Runnable, runs: Run[], link: Link): Promise<string[]> {
  const lines = (await judge(task, runs, link)).map(([run, verdict]) => {
    if ("result" in verdict) return run.returned(verdict.result);
    return run.threw(verdict.error);
  });
  await Promise.all(runs.map(reportFailure));
  return lines;
}

/** @internal Returns or throws as an ordinary task does. */
export async function startChunkOfOne(task: Runnable, run: Run, link: Link): Promise<unknown> {
  const [[, verdict]] = (await judge(task, [run], link)) as [[Run, Verdict]];
  if ("error" in verdict) throw verdict.error;
  return verdict.result;
}

async function judge(task: Runnable, runs: Run[], link: Link): Promise<[Run, Verdict][]> {
  const verdicts = new Map<Run, Verdict>();
  const interrupt = new AbortController();
  const members: Member[] = [];
  const handled: Run[] = [];
  for (const run of runs) {
    const member = new Member(run, link, (verdict) => verdicts.set(run, verdict));
    run.context = member;
    run.running = task.running;
    run.flow = new FlowWithoutWaits(run, link);
    run.chunk = interrupt;
    try {
      if (task.parseArgs) Object.assign(member, { args: await task.parseArgs(member.args) });
      if (run.stopReason !== null) run.signal.throwIfAborted();
      members.push(member);
      handled.push(run);
    } catch (error) {
      verdicts.set(run, { error });
    }
  }

  let ending: Verdict = { result: undefined };
  const [first] = handled;
  if (first !== undefined) {
    const handler = task.handler as unknown as ChunkHandler<unknown, unknown>;
    const call = (): unknown =>
      withMiddleware(task.running.hooks.middleware, first.context as Context, () =>
        handler([...members], { signal: interrupt.signal }),
      );
    try {
      await origins.run({ run: first, chunk: handled }, () =>
        first.job.meta?.traceparent === undefined ? call() : traced(first.job, call),
      );
    } catch (error) {
      ending = { error };
    }
  }
  await Promise.all(runs.map((run) => run.flow?.end()));

  const judged = runs.map((run): [Run, Verdict] => {
    const verdict = verdicts.get(run);
    // A stray error cannot be traced to one job, so it spares those that the handler has judged.
    if (verdict !== undefined) run.failure = null;
    // A handler that passes over a cancelled job has not done it.
    else if (run.stopReason === "cancel") return [run, { error: run.signal.reason }];
    return [run, verdict ?? ending];
  });
  const { parseResult } = task.running;
  if (parseResult === undefined) return judged;
  const parsed = async ([run, verdict]: [Run, Verdict]): Promise<[Run, Verdict]> => {
    if ("error" in verdict) return [run, verdict];
    try {
      return [run, { result: await parseResult(run.resultOf(verdict.result)) }];
    } catch (error) {
      return [run, { error }];
    }
  };
  return Promise.all(judged.map(parsed));
}
