// Does the supervisor's part on the test's own connection.
import { randomBytes, randomUUID } from "node:crypto";
import type { App } from "../app.js";
import { warnOfOptions } from "../arguments.js";
import { perform } from "../attempt.js";
import { performChunk } from "../chunk.js";
import type { JobFrame } from "../link.js";
import { Run } from "../run.js";
import { SqlLink } from "../sql-link.js";
import { rows, Statement } from "../statement.js";
import { run, type Target } from "../targets.js";
import type { Filter, Job } from "../types.js";
import { parse, stringify } from "../values.js";
import { linkById } from "./fake-job.js";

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

const MOST_SKIPS = 1000;
const NEXT_DELAYED = `(
  SELECT j.id FROM pgrondo.jobs j, pgrondo.explain(j.id) why
  WHERE j.state IN ('scheduled', 'retrying') AND why.reason NOT IN ('signal', 'children')
    AND $1::jsonb @> to_jsonb(j.queue) AND $2::jsonb @> to_jsonb(j.kind)
  ORDER BY j.run_at, j.id LIMIT 1)`;

interface Claimed {
  job: JobFrame;
  claim: Claim;
}

/** The time that was skipped for one job. Of sleeps that are open together, the shortest must end first. */
class Skipped {
  seconds = 0;
  /** By sleep, how much had been skipped when it was first seen. */
  readonly #before = new Map<string, number>();

  during(sleep: string): number {
    if (!this.#before.has(sleep)) this.#before.set(sleep, this.seconds);
    return this.seconds - (this.#before.get(sleep) ?? 0);
  }
}

/** Sums of fractions leave crumbs of a sleep. */
const CRUMB = 1e-6;

/** One claim, and so one lease. */
class Claim extends SqlLink {
  constructor(
    schema: string,
    db: Target,
    private readonly skippedFor: (id: number) => Skipped | undefined,
  ) {
    super(schema, db, randomBytes(8).readBigInt64BE().toString());
  }

  async take(queue: string, most: number): Promise<Claimed[]> {
    type Row = Omit<JobFrame, "max_attempts"> & { priority: number; options: object | null };
    const call = rows("SELECT * FROM pgrondo.claim($1, $2::uuid, $3::bigint, $4::int)");
    const params = [queue, randomUUID(), this.lease, most];
    const found = await run(this.db, new Statement(this.schema, call, params, (all: Row[]) => all));
    return found
      .slice(0, -1)
      .sort((a, b) => a.priority - b.priority || a.id - b.id)
      .map((row) => ({ job: { max_attempts: 20, ...row.options, ...row, queue }, claim: this }));
  }

  /** A sleep's end is stored for good, so a step of ours notes that it was skipped. */
  override async ask(type: string, id: number, fields: string): Promise<unknown> {
    const answer = await super.ask(type, id, fields);
    if (type !== "sleep" || answer === 0) return answer;
    const { name } = parse(fields) as { name: string };
    const note = JSON.stringify({ name: `pgrondo:skipped:${name.slice(0, 200)}`, result: true });
    if (((await super.ask("load_step", id, note)) as { found: boolean }).found) return 0;
    const left = (answer as number) - (this.skippedFor(id)?.during(name) ?? 0);
    if (left > CRUMB) return left;
    await super.ask("save_step", id, note);
    return 0;
  }

  async finish(line: string): Promise<void> {
    const { type, id, ...rest } = parse(line) as { type: string; id: number; delay?: unknown };
    const skipped = this.skippedFor(id);
    if (skipped && type === "snoozed" && typeof rest.delay === "number")
      skipped.seconds += rest.delay;
    await this.ask("finish", id, stringify({ outcome: type, ...rest }, "the outcome"));
  }
}

class Drain {
  ran = 0;
  readonly #skipped = new Map<number, Skipped>();

  constructor(
    private readonly app: App,
    private readonly db: Target,
    private readonly throwErrors: boolean,
    private readonly skipDelays: boolean,
    private readonly database: string | null,
  ) {}

  async untilIdle(queues: string[]): Promise<void> {
    // A claim that only settles keys or parents returns no job, but makes some ready.
    for (let idleRounds = 0; idleRounds++ < 3;) {
      for (const queue of queues) if (await this.#runSome(queue)) idleRounds = 0;
    }
  }

  /** Makes ready the job that time alone would start next. False if there is none. */
  async skip(queues: string[]): Promise<boolean> {
    const { app, db } = this;
    const params = [queues, [...app.tasks.keys()]].map((names) => stringify(names, "a name"));
    const next = new Statement(app.schema, NEXT_DELAYED, params, (id: number | null) => id);
    const id = await run(db, next);
    return id !== null && app.retry(db, id);
  }

  #claim(queue: string, most: number): Promise<Claimed[]> {
    return new Claim(this.app.schema, this.db, (id) => this.#skippedFor(id)).take(queue, most);
  }

  #skippedFor(id: number): Skipped | undefined {
    if (this.skipDelays && !this.#skipped.has(id)) this.#skipped.set(id, new Skipped());
    return this.#skipped.get(id);
  }

  /** Claims only one job, unless that begins a chunk: then others may come along. */
  async #runSome(queue: string): Promise<boolean> {
    let waiting = await this.#claim(queue, 1);
    if (waiting.length === 0) return false;
    try {
      for (let first; (first = waiting[0]);) {
        const { kind, key } = first.job;
        const size = this.app.tasks.get(kind)?.running.chunk ?? 1;
        const alike = (): Claimed[] =>
          waiting.filter(({ job }) => job.kind === kind && job.key === key).slice(0, size);
        for (let room; (room = size - alike().length) > 0;) {
          const more = await this.#claim(queue, room);
          if (more.length === 0) break;
          waiting.push(...more);
        }
        const chunk = new Set(alike());
        waiting = waiting.filter((each) => !chunk.has(each));
        await this.#run(first, [...chunk]);
      }
    } finally {
      for (const { job, claim } of waiting)
        await claim.finish(JSON.stringify({ type: "released", id: job.id }));
    }
    return true;
  }

  async #run({ job, claim }: Claimed, chunk: Claimed[]): Promise<void> {
    const task = this.app.tasks.get(job.kind);
    if (task === undefined) {
      return claim.finish(JSON.stringify({ type: "unknown_kind", id: job.id, delay: 60 }));
    }
    const runs = chunk.map((each) => new Run({ ...each.job, database: this.database }));
    const claims = new Map(chunk.map((each) => [each.job.id, each.claim]));
    const link = linkById((id) => claims.get(id));
    const lines =
      task.running.chunk === undefined
        ? await Promise.all(runs.map((each) => perform(task, each, link)))
        : await performChunk(task, runs, link);
    this.ran += runs.length;
    for (const [index, line] of lines.entries()) await chunk[index]?.claim.finish(line);
    const failure = runs.find((each) => each.failure !== null)?.failure;
    if (failure && this.throwErrors) throw failure.error;
  }
}

/**
 * Run every job that can start now, one by one in this process. Returns how many ran.
 *
 * `queues` defaults to those of the app's tasks. A task's error is recorded as a worker would,
 * and then thrown, unless `throwErrors` is false. With `skipDelays` it also runs the jobs that wait
 * for a delay, a back-off or the end of a sleep, but not those that wait for a signal. `database` is
 * what the tasks find in `ctx.database`.
 */
export async function drain(
  app: App,
  db: Target,
  options: {
    queues?: string[];
    throwErrors?: boolean;
    skipDelays?: boolean;
    database?: string;
  } = {},
): Promise<number> {
  warnOfOptions(options, "drain", ["queues", "throwErrors", "skipDelays", "database"]);
  const { queues = app.queueNames(), throwErrors = true, skipDelays = false } = options;
  const worker = new Drain(app, db, throwErrors, skipDelays, options.database ?? null);
  await worker.untilIdle(queues);
  for (let skips = 0; skipDelays && (await worker.skip(queues)); skips++) {
    if (skips === MOST_SKIPS) {
      throw new Error(
        `jobs are still delayed after ${MOST_SKIPS} skips: does one repeat for ever?`,
      );
    }
    await worker.untilIdle(queues);
  }
  return worker.ran;
}
