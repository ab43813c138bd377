import { checkFunction, checkName, checkOptions, warnOfOptions } from "./arguments.js";
import { asNumber, Producer, spell, spellOnDead, spellRef, uniqueScope } from "./enqueue.js";
import type { Duration } from "./errors.js";
import { row, rows, Statement } from "./statement.js";
import { run, type Target } from "./targets.js";
import { record, snakeCase, stringify } from "./values.js";
import {
  feedEntry,
  Poller,
  seqAfter,
  type WaitAllOptions,
  type Waited,
  type WaitOptions,
  type WatchOptions,
} from "./wait.js";
import type * as T from "./types.js";

function filterText(filter: T.Filter): string {
  const batch = filter.batch === undefined ? undefined : asNumber(filter.batch);
  return stringify(snakeCase({ ...filter, batch, ids: filter.ids?.map(asNumber) }), "the filter");
}

/** Everything that a program can ask of the queue. No method commits for the caller. */
export class Client {
  /** @internal */
  readonly producer: Producer;
  readonly #pollers = new WeakMap<Target, Poller>();

  constructor(readonly schema: string) {
    this.producer = new Producer(schema);
  }

  #poller(db: Target): Poller {
    const poller = this.#pollers.get(db) ?? new Poller(this.schema, db);
    this.#pollers.set(db, poller);
    return poller;
  }

  #ask<R>(db: Target, expression: string, ...params: unknown[]): Promise<R> {
    return run(db, new Statement(this.schema, expression, params, (answer: R) => answer));
  }

  async #do(db: Target, call: string, ...params: unknown[]): Promise<void> {
    await this.#ask(db, `${call}::text`, ...params);
  }

  async #one<R>(db: Target, query: string, ...params: unknown[]): Promise<R | null> {
    const found = await this.#ask(db, row(query), ...params);
    return found === null ? null : record(found);
  }

  async #all<R>(db: Target, query: string, ...params: unknown[]): Promise<R[]> {
    return (await this.#ask<unknown[]>(db, rows(query), ...params)).map(record);
  }

  /** Call `hook` for each job that this app or its tasks enqueue, and each message published. */
  onEnqueue(hook: T.EnqueueHook): void {
    checkFunction(hook, "app.onEnqueue((job) => ...)");
    this.producer.hooks.push(hook);
  }

  /** Enqueue by name, for a task that another program or language defines. */
  async enqueue(
    db: Target,
    kind: string,
    args?: unknown,
    options?: T.Options,
  ): Promise<T.Enqueued> {
    checkName(kind, 'app.enqueue(db, "kind", args), or task.enqueue(db, args)');
    return run(db, this.producer.one({ kind, args, options }));
  }

  /** Enqueue jobs of any kinds and options in one statement. */
  async enqueueJobs(db: Target, jobs: Iterable<T.NewJob>): Promise<T.Enqueued[]> {
    return run(db, this.statement(jobs));
  }

  /** The statement of `enqueueJobs`, for an ORM to run. */
  statement(jobs: Iterable<T.NewJob>): Statement<T.Enqueued[]> {
    return this.producer.mixed(jobs);
  }

  /** Enqueue a job for each subscription that matches `topic`. Returns their ids. */
  async publish(
    db: Target,
    topic: string,
    payload?: unknown,
    options: Omit<T.Options, "queue"> = {},
  ): Promise<number[]> {
    return run(db, this.producer.publish(topic, payload, options));
  }

  /** Wake workers for jobs that were enqueued with `notify: false`. */
  wake(db: Target, queue = "default"): Promise<void> {
    return this.#do(db, "pgrondo.wake($1)", queue);
  }

  /**
   * A job's result, once it has one. All who wait on one `db` share one polling query.
   * Rejects with `JobFailed`, `WaitTimeout`, or a `RangeError` for an unknown id.
   */
  async wait<R = unknown>(db: Target, id: T.Id, options: WaitOptions = {}): Promise<R> {
    warnOfOptions(options, "wait", ["timeout", "signal"]);
    const [result] = await this.#poller(db).results([id], options);
    return result as R;
  }

  /** The results of many jobs, in the order of `ids`. It rejects as soon as one of them fails. */
  async waitAll<R = unknown, ReturnErrors extends boolean = false>(
    db: Target,
    ids: Iterable<T.Id>,
    options: WaitAllOptions<ReturnErrors> = {},
  ): Promise<Waited<R, ReturnErrors>[]> {
    checkOptions(options, "waitAll", ["timeout", "signal", "returnErrors"]);
    return (await this.#poller(db).results(ids, options)) as Waited<R, ReturnErrors>[];
  }

  /** Follow a job's feed until the job has ended. Followers share the polling query of `wait`. */
  watch<Emitted = unknown>(
    db: Target,
    id: T.Id,
    options: WatchOptions = {},
  ): AsyncGenerator<T.FeedEntry<Emitted>, void> {
    checkOptions(options, "watch", ["after", "timeout", "signal"]);
    return this.#poller(db).follow(id, options) as AsyncGenerator<T.FeedEntry<Emitted>, void>;
  }

  /** A job as it is now; null if it is unknown or past the retention. */
  job(db: Target, id: T.Id): Promise<T.Job | null> {
    return this.#one(db, "SELECT * FROM pgrondo.job($1::bigint)", id);
  }

  /** A job's ended attempts, oldest first. */
  attempts(db: Target, id: T.Id): Promise<T.Attempt[]> {
    return this.#all(db, "SELECT * FROM pgrondo.attempts($1::bigint)", id);
  }

  /** The children that a job started with `ctx.call` and `ctx.gather`. */
  calledJobs(db: Target, id: T.Id): Promise<T.CalledJob[]> {
    return this.#all(db, "SELECT * FROM pgrondo.called_jobs($1::bigint)", id);
  }

  /** What a job has emitted and logged so far, after the entry whose `seq` is `after`. */
  async feed<Emitted = unknown>(
    db: Target,
    id: T.Id,
    options: Pick<WatchOptions, "after"> = {},
  ): Promise<T.FeedEntry<Emitted>[]> {
    checkOptions(options, "feed", ["after"]);
    const query = rows("SELECT * FROM pgrondo.feed($1::bigint, $2::bigint)");
    return (await this.#ask<object[]>(db, query, id, seqAfter(options))).map(
      feedEntry,
    ) as T.FeedEntry<Emitted>[];
  }

  /** Why a job is not running. */
  explain(db: Target, id: T.Id): Promise<T.Explanation | null> {
    return this.#one(db, "SELECT * FROM pgrondo.explain($1::bigint)", id);
  }

  /** One page of jobs, newest first. */
  async listJobs(
    db: Target,
    filter: T.Filter & { before?: number; limit?: number } = {},
  ): Promise<T.Page> {
    const page = await this.#ask<T.Page>(db, "pgrondo.list_jobs($1::jsonb)", filterText(filter));
    return { jobs: page.jobs.map(record), next: page.next };
  }

  /** End a waiting job, or ask a running one to stop. False if it has ended. */
  cancel(db: Target, id: T.Id): Promise<boolean> {
    return this.#ask(db, "pgrondo.cancel($1::bigint)", id);
  }

  /** Cancel the job that holds a unique key. `queue` defaults to the task's, or for a kind to `default`. */
  async cancelUnique(
    db: Target,
    task: string | T.TaskRef,
    uniqueKey: string,
    queue?: string,
  ): Promise<boolean> {
    const scope = uniqueScope(task, queue, "cancelUnique");
    return this.#ask(db, "pgrondo.cancel_unique($1, $2, $3)", scope.kind, uniqueKey, scope.queue);
  }

  /** Run a waiting job now, or give an ended one a fresh set of attempts. */
  retry(db: Target, id: T.Id): Promise<boolean> {
    return this.#ask(db, "pgrondo.retry($1::bigint)", id);
  }

  /** Send a signal, which is kept until the job waits for it. False if the job has ended. */
  async signal(db: Target, id: T.Id, name: string, payload?: unknown): Promise<boolean> {
    const text = stringify(payload, "the signal's payload");
    return this.#ask(db, "pgrondo.signal($1::bigint, $2, $3::jsonb)", id, name, text);
  }

  /** The same, for the job that holds a unique key, as `cancelUnique` finds it. False if no job does. */
  async signalUnique(
    db: Target,
    task: string | T.TaskRef,
    uniqueKey: string,
    name: string,
    payload?: unknown,
    queue?: string,
  ): Promise<boolean> {
    const scope = uniqueScope(task, queue, "signalUnique");
    const text = stringify(payload, "the signal's payload");
    const call = "pgrondo.signal_unique($1, $2, $3, $4::jsonb, $5)";
    return this.#ask(db, call, scope.kind, uniqueKey, name, text, scope.queue);
  }

  /** Dead jobs grouped by cause, largest group first. */
  async deadCauses(db: Target, filter: T.Filter = {}): Promise<T.DeadCause[]> {
    return this.#all(db, "SELECT * FROM pgrondo.dead_causes($1::jsonb)", filterText(filter));
  }

  /** Change every matching job, in bounded steps. Outside a transaction each step commits. */
  async changeJobs(
    db: Target,
    action: "cancel" | "retry" | "replay" | "discard" | "move",
    filter: T.Filter,
    options: { dryRun?: boolean; rate?: string; to?: string } = {},
  ): Promise<T.Changed> {
    // A forgotten variable must not widen the change to every job.
    for (const [name, value] of Object.entries(filter)) {
      if (value == null)
        throw new TypeError(`the filter's ${name} is ${value}: give it a value, or leave it out`);
    }
    const total = { matched: 0, changed: 0 };
    const call = "pgrondo.change_jobs($1, $2::jsonb, $3::jsonb)";
    for (let next: object | null = snakeCase(options); next !== null;) {
      const text = stringify(next, "the options");
      const step: T.Changed & { next: object | null } = await this.#ask(
        db,
        call,
        action,
        filterText(filter),
        text,
      );
      total.matched += step.matched;
      total.changed += step.changed;
      next = step.next;
    }
    return total;
  }

  /** Open a batch and return its id. Jobs join it with the option `batch`. */
  async createBatch(
    db: Target,
    options: { name?: string; onSuccess?: T.NewJob; onEnd?: T.NewJob } = {},
  ): Promise<number> {
    const [onSuccess, onEnd] = [options.onSuccess, options.onEnd].map(
      (job) => job && this.producer.spell([job])[0],
    );
    const text = stringify(snakeCase({ ...options, onSuccess, onEnd }), "the batch");
    return this.#ask(db, "pgrondo.create_batch($1::jsonb)", text);
  }

  /** Let a batch end once its jobs have. */
  closeBatch(db: Target, id: T.Id): Promise<void> {
    return this.#do(db, "pgrondo.close_batch($1::bigint)", id);
  }

  /** Close a batch and cancel its jobs. Returns how many. */
  cancelBatch(db: Target, id: T.Id): Promise<number> {
    return this.#ask(db, "pgrondo.cancel_batch($1::bigint)", id);
  }

  /** A batch's state and counts. */
  batch(db: Target, id: T.Id): Promise<T.Batch | null> {
    return this.#one(db, "SELECT * FROM pgrondo.batches WHERE id = $1::bigint", id);
  }

  /** Every queue's counts and settings. It counts all live jobs, so cache it. */
  queues(db: Target): Promise<T.Queue[]> {
    return this.#all(db, "SELECT * FROM pgrondo.queues ORDER BY queue");
  }

  /** Change the given settings of a queue, live. */
  async configureQueue(db: Target, queue: string, settings: T.QueueSettings): Promise<void> {
    const onDead = settings.onDead && spellOnDead(settings.onDead);
    const text = stringify(snakeCase({ ...settings, onDead }), "the settings");
    return this.#do(db, "pgrondo.configure_queue($1, $2::jsonb)", queue, text);
  }

  /** Start no more jobs of a queue. False if it was paused already. */
  async pause(
    db: Target,
    queue: string,
    options: { reason?: string; pausedBy?: string } = {},
  ): Promise<boolean> {
    warnOfOptions(options, "pause", ["reason", "pausedBy"]);
    return this.#ask(db, "pgrondo.pause($1, $2, $3)", queue, options.reason, options.pausedBy);
  }

  /** Undo `pause`. False if the queue was not paused. */
  resume(db: Target, queue: string): Promise<boolean> {
    return this.#ask(db, "pgrondo.resume($1)", queue);
  }

  /** Start nothing in a queue, or with one key in it, for this long. `resume` ends that early. */
  async backOff(
    db: Target,
    queue: string,
    duration: Duration,
    options: { key?: string } = {},
  ): Promise<void> {
    checkOptions(options, "backOff", ["key"]);
    // A forgotten variable must not hold every customer for the sake of one.
    if ("key" in options && options.key == null) {
      throw new TypeError(`the key is ${options.key}: give it a value, or leave it out`);
    }
    const text = stringify(duration, "the duration");
    return this.#do(db, "pgrondo.back_off($1, $2::jsonb, $3)", queue, text, options.key);
  }

  /** Save a limit, such as `"10/s"`, that queues share through `rateLimits`. */
  async setRateLimit(
    db: Target,
    name: string,
    rate: string,
    options: { burst?: number } = {},
  ): Promise<void> {
    warnOfOptions(options, "setRateLimit", ["burst"]);
    return this.#do(db, "pgrondo.set_rate_limit($1, $2, $3::int)", name, rate, options.burst);
  }

  /** Remove a shared limit that no queue uses. */
  dropRateLimit(db: Target, name: string): Promise<void> {
    return this.#do(db, "pgrondo.drop_rate_limit($1)", name);
  }

  /** Save a schedule that enqueues `job` once at each instant of `spec`. */
  async setSchedule(
    db: Target,
    name: string,
    spec: string,
    job: T.NewJob,
    timing: T.Timing = {},
  ): Promise<void> {
    const { kind, args, queue, options } = spell(job);
    const [argsText, rest] = [
      stringify(args, `the args of ${kind}`),
      stringify({ ...options, ...timing }, "the options"),
    ];
    const call = "pgrondo.set_schedule($1, $2, $3, $4::jsonb, $5, $6::jsonb)";
    await this.#ask(db, call, name, spec, kind, argsText, queue, rest);
  }

  /** Every schedule, by name. */
  schedules(db: Target): Promise<T.Schedule[]> {
    return this.#all(db, "SELECT * FROM pgrondo.schedules ORDER BY name");
  }

  /** Remove a schedule. Jobs that it has enqueued stay. */
  removeSchedule(db: Target, name: string): Promise<boolean> {
    return this.#ask(db, "pgrondo.remove_schedule($1)", name);
  }

  /** Stop a schedule from firing. */
  pauseSchedule(db: Target, name: string): Promise<boolean> {
    return this.#ask(db, "pgrondo.pause_schedule($1)", name);
  }

  /** Undo `pauseSchedule`. */
  resumeSchedule(db: Target, name: string): Promise<boolean> {
    return this.#ask(db, "pgrondo.resume_schedule($1)", name);
  }

  /** Enqueue a schedule's job now. Returns its id. */
  runSchedule(db: Target, name: string): Promise<number> {
    return this.#ask(db, "pgrondo.run_schedule($1)", name);
  }

  /** Save a subscription that no code declares. False if it was so already. */
  async setSubscription(
    db: Target,
    name: string,
    topic: string,
    task: T.TaskRef,
    options?: T.Options,
  ): Promise<boolean> {
    const spelt = spellRef(task, "setSubscription", options);
    const text = stringify(spelt.options, "the options");
    const call = "pgrondo.subscribe($1, $2, $3, $4, $5::jsonb)";
    return this.#ask(db, call, name, topic, spelt.kind, spelt.queue, text);
  }

  /** Every subscription, by name. */
  subscriptions(db: Target): Promise<T.Subscription[]> {
    return this.#all(db, "SELECT * FROM pgrondo.topic_subscriptions ORDER BY name");
  }

  /** Remove a subscription. Jobs that it has been given stay. */
  removeSubscription(db: Target, name: string): Promise<boolean> {
    return this.#ask(db, "pgrondo.unsubscribe($1)", name);
  }

  /** When a schedule would fire. */
  async nextInstants(
    db: Target,
    spec: string,
    options: { timezone?: string; count?: number; after?: Date } = {},
  ): Promise<Date[]> {
    warnOfOptions(options, "nextInstants", ["timezone", "count", "after"]);
    const { timezone = "UTC", count = 5, after } = options;
    const call =
      "ARRAY(SELECT pgrondo.next_instants($1, $2, $3::int, coalesce($4::timestamptz, now())))";
    const found = await this.#ask<string[]>(db, call, spec, timezone, count, after?.toISOString());
    return found.map((instant) => new Date(instant));
  }
}
