import { spell } from "./enqueue.js";
import { type Duration, Suspended } from "./errors.js";
import type { Link, Run, StopReason } from "./run.js";
import { run, Statement, type Target } from "./statement.js";
import { currentTrace } from "./tracing.js";
import type { Enqueued, NewJob, Parent } from "./types.js";
import { clean, stringify } from "./values.js";

interface Lease {
  lease: string;
  schema: string;
}

interface Stored {
  found: boolean;
  result?: unknown;
}

/** A name that no supervisor refuses. */
const PLAIN_NAME = /^\P{C}{1,250}$/u;

/** What a running task knows about its job, and can ask for it. */
export class Context {
  readonly id: number;
  readonly kind: string;
  readonly queue: string;
  /** Counts from 1. */
  readonly attempt: number;
  readonly maxAttempts: number;
  readonly key: string | null;
  readonly batch: number | null;
  readonly meta: Record<string, unknown>;
  readonly #run: Run;
  readonly #link: Link;
  #names: Set<string> | undefined;
  #tried: Set<string> | undefined;
  #waits: Map<string, number> | undefined;
  #lease: Lease | null | undefined;

  /** @internal */
  constructor(attempt: Run, link: Link) {
    const { job } = attempt;
    this.id = job.id;
    this.kind = job.kind;
    this.queue = job.queue;
    this.attempt = job.attempt;
    this.maxAttempts = job.max_attempts;
    this.key = job.key ?? null;
    this.batch = job.batch ?? null;
    this.meta = job.meta ?? {};
    this.#run = attempt;
    this.#link = link;
  }

  /** Aborts when the task is asked to stop. Pass it to `fetch`, timers and streams. */
  get signal(): AbortSignal {
    return this.#run.signal;
  }

  /** Why the task was asked to stop, if it was. It is current even in a loop that never awaits. */
  get stopReason(): StopReason | null {
    this.#link.poll?.();
    return this.#run.stopReason;
  }

  get cancelled(): boolean {
    return this.stopReason !== null;
  }

  /** Call it in a busy loop. */
  throwIfCancelled(): void {
    if (this.cancelled) this.signal.throwIfAborted();
  }

  /** Report progress, from 0 to 1. It rides the next heartbeat, so it is cheap. */
  progress(fraction?: number | null, message?: string): void {
    if (fraction != null && !(fraction >= 0 && fraction <= 1)) {
      throw new RangeError(`progress is a fraction from 0 to 1, not ${fraction}`);
    }
    this.#link.tell(
      "progress",
      this.id,
      stringify({ fraction, message: message && clean(message) }, "progress"),
    );
  }

  /** Write to the supervisor's log, tagged with this job. */
  log(message: string, level: "error" | "warn" | "info" | "debug" = "info"): void {
    this.#link.tell("log", this.id, stringify({ level, message: clean(message) }, "a log line"));
  }

  /** Call `work` and store its result, unless an earlier run has: then return that. */
  step<R>(name: string, work: () => R | PromiseLike<R>): Promise<R> {
    return this.#once(name, async () => {
      const stored = await (this.#knownStep(name) ?? this.#ask<Stored>("load_step", { name }));
      if (stored.found) return stored.result as R;
      this.#checkGoing();
      const fields = stringify(
        { name, result: (await work()) ?? null },
        `the result of step ${name}`,
      );
      return (await this.#link.ask("save_step", this.id, fields)) as R;
    });
  }

  /** Sleep without holding a slot. The task then runs again from its start. */
  sleep(name: string, duration: Duration): Promise<void> {
    return this.#once(name, async () => {
      const delay = await this.#ask<number>("sleep", { name, duration });
      if (delay > 0) this.#suspend({ type: "snoozed", delay });
    });
  }

  /** The payload of the next signal of this name, or `undefined` after `timeout`. Waits as `sleep` does. */
  waitForSignal<R = unknown>(name: string): Promise<R>;
  waitForSignal<R = unknown>(name: string, options: { timeout?: Duration }): Promise<R | undefined>;
  async waitForSignal(name: string, { timeout }: { timeout?: Duration } = {}): Promise<unknown> {
    const nth = ((this.#waits ??= new Map()).get(name) ?? 0) + 1;
    this.#waits.set(name, nth);
    type Answer = { status: string; payload?: unknown; wait?: number | null };
    const { status, payload, wait } = await this.#ask<Answer>("await_signal", {
      name,
      nth,
      timeout,
    });
    if (status === "waiting") this.#suspend({ type: "waiting", signal: name, delay: wait });
    return status === "received" ? (payload ?? null) : undefined;
  }

  /** What this or an earlier attempt saved, or null. */
  checkpoint<R = unknown>(): Promise<R | null> {
    return this.#ask("load_checkpoint", {});
  }

  /** Store a value that survives a retry. It works after a stop too. */
  async saveCheckpoint(checkpoint: unknown): Promise<void> {
    await this.#ask("save_checkpoint", { checkpoint: checkpoint ?? null });
  }

  /** The jobs in this one's `after`, by id, with their results. */
  parents(): Promise<Parent[]> {
    return this.#ask("parents", {});
  }

  /** Enqueue jobs through the supervisor's connection. They commit at once. */
  async enqueue(jobs: NewJob | Iterable<NewJob>): Promise<Enqueued[]> {
    const listed = Symbol.iterator in jobs ? [...jobs] : [jobs];
    return this.#ask("enqueue", { jobs: listed.map((job) => spell(job, currentTrace())) });
  }

  /** Prepare for `complete`. Needed only above READ COMMITTED, before the transaction. */
  async isolate(): Promise<void> {
    this.#lease ??= await this.#ask<Lease | null>("isolate", {});
  }

  /** Complete the job inside `db`'s transaction, which fails if the lease is stale. */
  async complete(db: Target, result?: unknown): Promise<void> {
    // On a pool the job would complete at once, apart from the effects that it should commit with.
    if (typeof db === "object" && db !== null && "totalCount" in db) {
      throw new TypeError("complete needs the client of your transaction, not a pool");
    }
    await this.isolate();
    if (!this.#lease) return;
    const params = [
      this.#lease.lease,
      this.id,
      result == null ? null : stringify(result, "the result"),
    ];
    const call = "pgrondo.complete($1::bigint, $2::bigint, $3::jsonb)::text";
    await run(db, new Statement(this.#lease.schema, call, params, () => undefined));
  }

  async #ask<R>(type: string, fields: object): Promise<R> {
    if (this.#run.suspension !== null) this.#suspend(this.#run.suspension);
    return (await this.#link.ask(type, this.id, stringify(fields, `a ${type} request`))) as R;
  }

  /** What `load_step` would answer, if the job came with its steps. */
  #knownStep(name: string): Promise<Stored> | undefined {
    const { job, suspension } = this.#run;
    if (job.steps == null || suspension !== null) return undefined;
    // A save that seemed to fail may have landed, so a second try at a name asks. So does a name
    // that may be refused, since the refusal must come before the step's work.
    const tried = (this.#tried ??= new Set());
    if (tried.has(name) || typeof name !== "string" || !PLAIN_NAME.test(name)) return undefined;
    tried.add(name);
    return Promise.resolve({ found: Object.hasOwn(job.steps, name), result: job.steps[name] });
  }

  #checkGoing(): void {
    if (this.#run.stopReason !== null) this.signal.throwIfAborted();
  }

  #suspend(outcome: NonNullable<Run["suspension"]>): never {
    this.#run.suspension ??= outcome;
    throw new Suspended("the job goes on later: let this error pass");
  }

  /** In a loop, a reused name would silently give every turn the first turn's result. */
  async #once<R>(name: string, work: () => Promise<R>): Promise<R> {
    const names = (this.#names ??= new Set());
    if (names.has(name))
      throw new Error(
        `this run has already passed a step named ${JSON.stringify(name)}: number it`,
      );
    names.add(name);
    try {
      return await work();
    } catch (error) {
      names.delete(name);
      throw error;
    }
  }
}
