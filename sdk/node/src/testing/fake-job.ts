import type { App } from "../app.js";
import { performChunk } from "../chunk.js";
import { describe } from "../describe.js";
import { spell, type Spelt } from "../enqueue.js";
import { type Duration, Fatal } from "../errors.js";
import type { Link, StopReason } from "../link.js";
import { Run, storable } from "../run.js";
import type { Task } from "../task.js";
import type { FeedEntry, NewJob, Parent } from "../types.js";
import { parse, stringify } from "../values.js";
import { keep, unspell } from "./recorder.js";

/** @internal The fields of any request. */
export interface Asked {
  name: string;
  names?: string[];
  nth: number;
  timeout?: Duration | null;
  result: unknown;
  value: unknown;
  duration: Duration;
  checkpoint: unknown;
  jobs: Spelt[];
  feed?: boolean;
}

// eslint-disable-next-line @typescript-eslint/no-explicit-any
export type AnyTask = Task<any, any, any, any>;

/** What a job in memory finds, and what it did. */
export abstract class JobInMemory {
  id = 1;
  attempt = 1;
  /** What the task and its children find in `ctx.database`. */
  database: string | null = null;
  meta: Record<string, unknown> = {};
  parents: Parent[] = [];
  /**
   * By kind, what stands in for the handler of a child: it gets the args, and returns or throws.
   * A child of any other kind is run by its own task.
   */
  stubs: Record<string, (args: never) => unknown> = {};
  stopReason: StopReason | null = null;
  steps: Record<string, unknown> = {};
  checkpoint: unknown = null;
  readonly sleeps: Record<string, Duration> = {};
  readonly progress: { fraction?: number; message?: string }[] = [];
  readonly enqueued: Required<NewJob>[] = [];
  /** The children of each `ctx.call` and `ctx.gather`, by its name. */
  readonly called: Record<string, Required<NewJob>[]> = {};
  /** What it emitted and logged. */
  readonly feed: Pick<FeedEntry, "type" | "value">[] = [];

  /** @internal The seconds that are left. */
  protected abstract sleep(name: string, duration: Duration): number;
  /** @internal */
  protected abstract awaitSignals(asked: Asked): object;
  /** @internal */
  protected abstract call(parent: AnyTask, asked: Asked): object | Promise<object>;

  /** @internal An attempt at `job`, whose args pass through JSON, and what answers its requests. */
  begin(task: AnyTask, job: Spelt): [Run, Link] {
    checkHandler(task);
    const { kind, queue, options } = job;
    const run = new Run({
      max_attempts: 20,
      ...options,
      id: this.id,
      kind,
      queue,
      database: this.database,
      attempt: this.attempt,
      meta: { ...(options.meta as object), ...this.meta },
      args: throughJson(job.args, `the args of ${kind}`),
    });
    run.stopReason = this.stopReason;
    const link: Link = {
      ask: async (type, _id, fields) =>
        throughJson(await this.#answer(task, type, parse(fields) as Asked), "a reply"),
      tell: (type, _id, fields) => void this.#answer(task, type, parse(fields) as Asked),
    };
    return [run, link];
  }

  /** @internal The task that runs a child, or one made of its stub. */
  protected taskFor(parent: AnyTask, kind: string): AnyTask {
    const app = parent.client as App;
    const stub = Object.hasOwn(this.stubs, kind) ? this.stubs[kind] : undefined;
    const task = stub
      ? new (app.constructor as typeof App)().task(kind, stub)
      : app.tasks.get(kind);
    if (task) return task as unknown as AnyTask;
    throw new Fatal(`the app has no task named ${JSON.stringify(kind)}: give it one of the stubs`);
  }

  #answer(task: AnyTask, type: string, asked: Asked): unknown {
    const { name } = asked;
    switch (type) {
      case "load_step":
        return Object.hasOwn(this.steps, name)
          ? { found: true, result: this.steps[name] }
          : { found: false };
      case "save_step":
        return (this.steps[name] = asked.result);
      case "sleep":
        this.sleeps[name] = asked.duration;
        return this.sleep(name, asked.duration);
      case "await_signal":
      case "await_signals":
        return this.awaitSignals(asked);
      case "call":
        this.called[name] ??= asked.jobs.map(unspell);
        return this.call(task, asked);
      case "save_checkpoint":
        return (this.checkpoint = asked.checkpoint);
      case "load_checkpoint":
        return this.checkpoint;
      case "parents":
        return this.parents;
      case "enqueue":
        return keep(this.enqueued, asked.jobs);
      case "progress":
        return this.progress.push(asked as object);
      case "emit":
        return this.feed.push({ type, value: asked.value });
      case "log":
        return asked.feed === false || this.feed.push({ type, value: asked });
      default:
        return null;
    }
  }
}

/**
 * A job in memory that never waits. Set what the task should find, `run` it, and read what it did.
 *
 * Sleeps end at once, a signal that is not in `signals` times out, a child gets one attempt, and
 * `ctx.complete` only gives a child's result. Steps and the checkpoint stay for the next `run`, as
 * for a retry.
 */
export class FakeJob extends JobInMemory {
  /** The payloads sent under each name, in order. */
  signals: Record<string, unknown[]> = {};
  /** How many signals of each name this run has taken. */
  readonly #taken = new Map<string, number>();
  readonly #calls = new Map<string, Promise<object>>();

  constructor(given: Partial<Omit<FakeJob, "run" | "sleeps" | "progress" | "enqueued">> = {}) {
    super();
    Object.assign(this, given);
  }

  /** Call the task as a worker would, its args passing through JSON. */
  async run<A, R, Parsed = A, Returned = R>(
    task: Task<A, R, Parsed, Returned>,
    args?: A,
  ): Promise<R> {
    const job = spell({ kind: task.kind, args, options: task.defaults });
    return (await this.#run(task, job)).returned as R;
  }

  async #run(task: AnyTask, job: Spelt): Promise<{ returned: unknown; stored: string | null }> {
    const [run, link] = this.begin(task, job);
    this.attempt++;
    this.#taken.clear();
    const returned = await task.start(run, link);
    if (run.completion) return { returned, stored: run.completion.stored };
    return { returned, stored: returned == null ? null : storable(returned, "the result") };
  }

  /** @internal */
  protected sleep(): number {
    return 0;
  }

  /** @internal */
  protected awaitSignals({ name: only, names = [only] }: Asked): object {
    for (const [name, sent] of Object.entries(this.signals)) {
      const taken = this.#taken.get(name) ?? 0;
      if (!names.includes(name) || taken >= sent.length) continue;
      this.#taken.set(name, taken + 1);
      return { status: "received", name, payload: sent[taken] };
    }
    return { status: "timed_out" };
  }

  /** @internal */
  protected call(parent: AnyTask, { name, jobs }: Asked): Promise<object> {
    const ending = this.#calls.get(name) ?? this.#runChildren(parent, jobs);
    this.#calls.set(name, ending);
    return ending;
  }

  async #runChildren(parent: AnyTask, jobs: Spelt[]): Promise<object> {
    const { stubs, database } = this;
    const ended = [];
    for (const job of jobs) {
      const [task, kind, id] = [this.taskFor(parent, job.kind), job.kind, ++lastChildId];
      try {
        const { stored } = await new FakeJob({ id, stubs, database }).#run(task, job);
        ended.push({ id, kind, state: "completed", result: parse(stored ?? "null") });
      } catch (error) {
        ended.push({ id, kind, state: "dead", error: describe(error) });
      }
    }
    return { status: "ended", jobs: ended };
  }
}

let lastChildId = 1000;

function checkHandler(task: AnyTask): void {
  if (task.handler === undefined) {
    throw new TypeError("a contract has no handler to run: pass what app.task returned");
  }
}

/** Call a task that takes chunks with a job for each of `args`, and tell how each job ended. */
export async function runChunk<A, R, Parsed, Returned>(
  task: Task<A, R, Parsed, Returned>,
  args: Iterable<A>,
): Promise<PromiseSettledResult<unknown>[]> {
  checkHandler(task);
  if (task.running.chunk === undefined) throw new TypeError(`${task.kind} takes no chunks`);
  const begun = Array.from(args, (each, index) =>
    new FakeJob({ id: index + 1 }).begin(
      task,
      spell({ kind: task.kind, args: each, options: task.defaults }),
    ),
  );
  const runs = begun.map(([run]) => run);
  const link = linkById((id) => begun[id - 1]?.[1]);
  return (await performChunk(task, runs, link)).map((line, index) => {
    const { type, result, ...rest } = parse(line) as { type: string; result?: unknown };
    const { completion, failure } = runs[index] as Run;
    const value = completion ? parse(completion.stored ?? "null") : (result ?? null);
    if (type === "completed") return { status: "fulfilled", value };
    return { status: "rejected", reason: failure?.error ?? { type, ...rest } };
  });
}

/** @internal One link for the jobs of a chunk, each of which has its own. */
export function linkById(linkOf: (id: number) => Link | undefined): Link {
  return {
    ask: async (type, id, fields) => linkOf(id)?.ask(type, id, fields),
    tell: (type, id, fields) => linkOf(id)?.tell(type, id, fields),
  };
}

/** @internal */
export function throughJson(value: unknown, what: string): unknown {
  return parse(stringify(value, what));
}
