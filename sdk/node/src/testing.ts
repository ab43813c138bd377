// Helpers for an application's own tests. None of them needs a supervisor. `recorder` and
// `FakeJob` need no database either; `enqueued` and `drain` use the test's own.
import { randomBytes, randomUUID } from "node:crypto";
import type { App } from "./app.js";
import { MANY, MIXED, ONE, spell, type Spelt } from "./enqueue.js";
import { type Duration, Snooze } from "./errors.js";
import requests from "./requests.json";
import { type JobFrame, type Link, Run, type StopReason } from "./run.js";
import { rows, run, Statement, type Target } from "./statement.js";
import type { Task } from "./task.js";
import type { Enqueued, Filter, Job, NewJob, Options, Parent } from "./types.js";
import { parse, record, stringify } from "./values.js";

type Recorded = Required<Omit<NewJob, "~result">>;

function keep(jobs: Recorded[], added: Spelt[]): Enqueued[] {
  return added.map(({ kind, args, queue, options }) => {
    const named: Options = record(queue === "default" ? options : { ...options, queue });
    return { id: jobs.push({ kind, args, options: named }), duplicate: false };
  });
}

/** Stands in for a connection, and keeps what is enqueued on it in `jobs`. */
export function recorder(): Target & { jobs: Recorded[] } {
  const jobs: Recorded[] = [];
  const answer = ({ expression, values }: Statement<unknown>): unknown => {
    const [kind, args, queue, options] = values as [string, string, string, string];
    if (expression === MIXED) return keep(jobs, parse(kind) as Spelt[]);
    if (expression !== ONE && expression !== MANY) {
      throw new TypeError("a recorder only takes enqueues: this call needs a database");
    }
    const each = parse(expression === ONE ? `[${args}]` : args) as unknown[];
    const added = each.map((one) => ({
      kind,
      args: one,
      queue,
      options: parse(options) as Spelt["options"],
    }));
    const ids = keep(jobs, added).map(({ id }) => id);
    return expression === ONE ? ids[0] : ids;
  };
  return Object.assign(
    async (statement: Statement<unknown>) => [[JSON.stringify(answer(statement))]],
    { jobs },
  );
}

interface Asked {
  name: string;
  nth: number;
  result: unknown;
  duration: Duration;
  checkpoint: unknown;
  jobs: Spelt[];
}

/**
 * A job in memory. Set what the task should find, `run` it, and read what it did.
 *
 * Sleeps end at once, a signal that is not in `signals` times out, and `ctx.complete` does
 * nothing. Steps and the checkpoint stay for the next `run`, as for a retry.
 */
export class FakeJob {
  id = 1;
  attempt = 1;
  meta: Record<string, unknown> = {};
  parents: Parent[] = [];
  /** The payloads sent under each name, in order. */
  signals: Record<string, unknown[]> = {};
  stopReason: StopReason | null = null;
  steps: Record<string, unknown> = {};
  checkpoint: unknown = null;
  readonly sleeps: Record<string, Duration> = {};
  readonly progress: { fraction?: number; message?: string }[] = [];
  readonly enqueued: Recorded[] = [];

  constructor(given: Partial<Omit<FakeJob, "run" | "sleeps" | "progress" | "enqueued">> = {}) {
    Object.assign(this, given);
  }

  /** Call the task as a worker would, its args passing through JSON. */
  async run<A, R>(task: Task<A, R>, args?: A): Promise<R> {
    const {
      kind,
      queue,
      options,
      args: given,
    } = spell({ kind: task.kind, args, options: task.defaults });
    const job = { max_attempts: 20, ...options, id: this.id, kind, queue, attempt: this.attempt++ };
    const meta = { ...task.defaults.meta, ...this.meta };
    const attempt = new Run({ ...job, meta, args: parse(stringify(given, `the args of ${kind}`)) });
    attempt.stopReason = this.stopReason;
    return (await task.start(attempt, {
      ask: async (type, _id, fields) =>
        parse(stringify(this.#answer(type, parse(fields) as Asked), "a reply")),
      tell: (type, _id, fields) =>
        type === "progress" && this.progress.push(parse(fields) as object),
    })) as R;
  }

  #answer(type: string, asked: Asked): unknown {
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
        return 0;
      case "await_signal": {
        const sent = this.signals[name] ?? [];
        return asked.nth > sent.length
          ? { status: "timed_out" }
          : { status: "received", payload: sent[asked.nth - 1] };
      }
      case "save_checkpoint":
        return (this.checkpoint = asked.checkpoint);
      case "load_checkpoint":
        return this.checkpoint;
      case "parents":
        return this.parents;
      case "enqueue":
        return keep(this.enqueued, asked.jobs);
      default:
        return null;
    }
  }
}

/** Every matching job that `db` can see, oldest first. */
export async function enqueued(app: App, db: Target, filter: Filter = {}): Promise<Job[]> {
  const jobs: Job[] = [];
  for (let before: number | null | undefined; before !== null;) {
    const page = await app.listJobs(db, { ...filter, before, limit: 1000 });
    for (const job of page.jobs) jobs.push((job.abridged && (await app.job(db, job.id))) || job);
    before = page.next;
  }
  return jobs.reverse();
}

/** The SQL for each request, copied from sdk/contract. */
const REQUESTS: Record<string, string> = requests;

/** Does the supervisor's part for one job, on the test's connection. */
class Worker implements Link {
  readonly #lease = randomBytes(8).readBigInt64BE().toString();
  #told: Promise<unknown> = Promise.resolve();

  constructor(
    private readonly schema: string,
    private readonly db: Target,
  ) {}

  async ask(type: string, id: number, fields: string): Promise<unknown> {
    const call = `(SELECT ${REQUESTS[type]} FROM (SELECT $1::bigint, $2::bigint, $3::jsonb) q (lease, job, asked))`;
    const value = await run(
      this.db,
      new Statement(this.schema, call, [this.#lease, id, fields], (found: unknown) => found),
    );
    return type === "isolate" ? { lease: this.#lease, schema: this.schema } : value;
  }

  tell(type: string, id: number, fields: string): void {
    // Progress is best effort: the job may have completed in its own transaction meanwhile.
    if (type === "progress")
      this.#told = this.#told.then(() => this.ask(type, id, fields)).catch(() => null);
  }

  async claim(queue: string): Promise<JobFrame | undefined> {
    const call = rows("SELECT * FROM pgrondo.claim($1, $2::uuid, $3::bigint, 1)");
    const first = ([job, status]: [JobFrame & { options: object | null }, unknown]):
      JobFrame | undefined =>
      status === undefined ? undefined : { ...job.options, ...job, queue };
    const job = await run(
      this.db,
      new Statement(this.schema, call, [queue, randomUUID(), this.#lease], first),
    );
    return job && { ...job, max_attempts: job.max_attempts ?? 20 };
  }

  async finish(line: string): Promise<void> {
    const { type, id, ...rest } = parse(line) as { type: string; id: number };
    await this.#told;
    await this.ask("finish", id, stringify({ outcome: type, ...rest }, "the outcome"));
  }
}

/**
 * Run every job that can start now, one by one in this process. Returns how many ran.
 *
 * `queues` defaults to those of the app's tasks. A task's error is recorded as a worker would,
 * and then thrown, unless `throwErrors` is false.
 */
export async function drain(
  app: App,
  db: Target,
  {
    queues = app.queueNames(),
    throwErrors = true,
  }: { queues?: string[]; throwErrors?: boolean } = {},
): Promise<number> {
  let ran = 0;
  // A claim that only settles keys or parents returns no job, but makes some ready.
  for (let idleRounds = 0; idleRounds++ < 3;) {
    for (const queue of queues) {
      const worker = new Worker(app.schema, db);
      const job = await worker.claim(queue);
      if (job === undefined) continue;
      idleRounds = 0;
      const task = app.tasks.get(job.kind);
      if (task === undefined) {
        await worker.finish(JSON.stringify({ type: "unknown_kind", id: job.id, delay: 60 }));
        continue;
      }
      const attempt = new Run(job);
      let result: unknown;
      ran++;
      try {
        result = await task.start(attempt, worker);
      } catch (error) {
        await worker.finish(attempt.threw(error));
        if (throwErrors && attempt.suspension === null && !(error instanceof Snooze)) throw error;
        continue;
      }
      await worker.finish(attempt.returned(result));
    }
  }
  return ran;
}
