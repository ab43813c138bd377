import { checkFunction, checkName, checkOptions, listOf, warnOfOptions } from "./arguments.js";
import { spell, type Spelt } from "./enqueue.js";
import { CallFailed, ChildFailed, type Duration, Refused } from "./errors.js";
import { type Answer, Flow } from "./flow.js";
import type { Jsonified } from "./json.js";
import { idOf, type Link, type StopReason } from "./link.js";
import type { Stored } from "./order.js";
import { type Run, storable } from "./run.js";
import { Statement } from "./statement.js";
import { isPool, run, type Target } from "./targets.js";
import type { Enqueued, NewJob, Parent, TypedJob } from "./types.js";
import { clean, seconds, stringify } from "./values.js";
import { WaitCounts } from "./wait-counts.js";

interface Lease {
  lease: string;
  schema: string;
}

interface Signalled {
  status: "received" | "timed_out" | "waiting";
  name: string;
  payload?: unknown;
  wait?: number | null;
}

interface Called {
  id: number;
  kind: string;
  state: "completed" | "dead" | "cancelled";
  result?: unknown;
  error?: string | null;
}

export interface CallOptions {
  /** Let the children go on if this job is cancelled. */
  detach?: boolean;
  /** Give a child's `ChildFailed` in place of its result, and do not throw it. */
  returnErrors?: boolean;
}

type Failure<O> = O extends { returnErrors?: infer Wanted }
  ? true extends Wanted
    ? ChildFailed
    : never
  : never;
type ResultOf<J> = J extends TypedJob<infer R> ? Jsonified<R> : never;
type Results<Jobs, O> = { -readonly [N in keyof Jobs]: ResultOf<Jobs[N]> | Failure<O> };
type NoErrors = { detach?: boolean; returnErrors?: false };

/** The signal that ended a wait for several. */
export interface Received<Name extends string = string, Payload = unknown> {
  name: Name;
  payload: Payload;
}

type Release = <T>(work: () => Promise<T>) => () => Promise<T>;

const OWN_LOCK_MS = 1000;

/** A name that no supervisor refuses. */
const PLAIN_NAME = /^\P{C}{1,250}$/u;

/** With the names that loggers use. The supervisor would drop a line of any other level. */
const LEVELS = new Map(
  Object.entries({
    error: "error",
    fatal: "error",
    warn: "warn",
    warning: "warn",
    debug: "debug",
    trace: "debug",
  }),
);

/**
 * @internal Lets a handler take `{ step, sleep }` out of its context, which the types allow. A method
 * is bound when it is read, so a job pays only for those that it uses.
 */
export function bindOnRead(prototype: object): void {
  for (const [name, { value }] of Object.entries(Object.getOwnPropertyDescriptors(prototype))) {
    if (name === "constructor" || typeof value !== "function") continue;
    Object.defineProperty(prototype, name, {
      get(this: object): unknown {
        return value.bind(this);
      },
      set(this: object, own: unknown) {
        Object.defineProperty(this, name, { value: own, writable: true, configurable: true });
      },
    });
  }
}

function forGood(error: unknown): never {
  const isRefusal = error instanceof CallFailed && error.code === "invalid";
  throw isRefusal ? new Refused(error.message, error.code) : error;
}

/** What a running task knows about its job, and can ask for it. */
export class Context {
  readonly id: number;
  readonly kind: string;
  readonly queue: string;
  /** The name of the job's database, if the worker has several. */
  readonly database: string | null;
  /** Counts from 1. */
  readonly attempt: number;
  readonly maxAttempts: number;
  readonly key: string | null;
  readonly batch: number | null;
  readonly meta: Record<string, unknown>;
  /** As stored, until the task's schema has read them. */
  readonly args: unknown;
  readonly #run: Run;
  readonly #link: Link;
  #names: Set<string> | undefined;
  #tried: Set<string> | undefined;
  #counts: WaitCounts | undefined;
  #lease: Lease | null | undefined;
  #fedSinceIsolate = false;
  #mayHoldLock = false;
  #hasWarnedOfName = false;

  static {
    bindOnRead(this.prototype);
  }

  /** @internal */
  constructor(attempt: Run, link: Link) {
    const { job } = attempt;
    this.id = idOf(job);
    this.kind = job.kind;
    this.queue = job.queue;
    this.database = job.database ?? null;
    this.attempt = job.attempt;
    this.maxAttempts = job.max_attempts;
    this.key = job.key ?? null;
    this.batch = job.batch ?? null;
    this.meta = job.meta ?? {};
    this.args = job.args;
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
    if (this.cancelled || this.#run.failure !== null) this.signal.throwIfAborted();
  }

  /** Report progress, from 0 to 1. It rides the next heartbeat, so it is cheap. */
  progress(fraction?: number | null, message?: string): void {
    if (fraction != null && !(fraction >= 0 && fraction <= 1)) {
      throw new RangeError(`progress is a fraction from 0 to 1, not ${fraction}`);
    }
    if (message && typeof message !== "string") {
      throw new TypeError("progress takes a text as its message: for a value, use emit");
    }
    this.#link.tell(
      "progress",
      this.#run.job.id,
      stringify({ fraction, message: message && clean(message) }, "progress"),
    );
  }

  /** Write to the job's feed, and to the supervisor's log. */
  log(message: string, level: "error" | "warn" | "info" | "debug" = "info"): void {
    if (typeof message !== "string") throw new TypeError("log takes a text: for a value, use emit");
    this.#fedSinceIsolate = true;
    const line = {
      level: LEVELS.get(String(level).toLowerCase()) ?? "info",
      message: clean(message),
    };
    this.#link.tell("log", this.#run.job.id, stringify(line, "a log line"));
  }

  /** Append a value to the job's feed, which others can follow live. */
  emit(value: unknown): void {
    this.#fedSinceIsolate = true;
    this.#link.tell("emit", this.#run.job.id, `{"value":${stringify(value, "an emitted value")}}`);
  }

  /** Call `work` and store its result, unless an earlier run has: then return that. */
  step<R>(name: string, work: () => R | PromiseLike<R>): Promise<Jsonified<R>> {
    const look = async (): Promise<Stored> => {
      const stored = await (this.#knownStep(name) ?? this.#send<Stored>("load_step", { name }));
      if (stored.found) await this.#waitCounts.skip(name);
      return stored;
    };
    const save = async (): Promise<Jsonified<R>> => {
      const result = storable(
        await this.#waitCounts.during(name, work),
        `the result of step ${name}`,
      );
      const fields = `{"name":${JSON.stringify(name)},"result":${result}}`;
      return (await this.#request("save_step", fields).catch(forGood)) as Jsonified<R>;
    };
    const usage = 'ctx.step("name", () => ...)';
    return this.#once(name, usage, (flow, release) => {
      checkFunction(work, usage);
      return flow.step(name, release(look), release(save));
    });
  }

  /** Sleep without holding a slot. The task then runs again from its start. */
  sleep(name: string, duration: Duration): Promise<void> {
    const usage = 'ctx.sleep("name", "1h")';
    const look = async (): Promise<Answer<undefined>> => {
      if (duration === undefined)
        throw new TypeError(`a name or a duration is missing: write ${usage}`);
      seconds(duration);
      const delay = await this.#send<number>("sleep", { name, duration });
      return delay > 0 ? { until: { delay } } : { value: undefined, byTime: true };
    };
    return this.#once(name, usage, (flow, release) => flow.wait(`sleep ${name}`, release(look)));
  }

  /** The payload of the next signal of this name, or `undefined` after `timeout`. Waits as `sleep` does. */
  waitForSignal<R = unknown>(name: string): Promise<R>;
  waitForSignal<R = unknown>(name: string, options: { timeout?: Duration }): Promise<R | undefined>;
  waitForSignal(name: string, options: { timeout?: Duration } = {}): Promise<unknown> {
    return this.#inFlow((flow) => {
      checkName(name, 'ctx.waitForSignal("name"), or ctx.waitForAny(["yes", "no"])');
      warnOfOptions(options, "waitForSignal", ["timeout"]);
      return this.#signal(
        flow,
        "await_signal",
        { name },
        options,
        ({ payload }) => payload ?? null,
      );
    });
  }

  /** The first signal of any of these names, or `undefined` after `timeout`. The others are kept. */
  waitForAny<const Name extends string, R = unknown>(
    names: readonly Name[],
  ): Promise<Received<Name, R>>;
  waitForAny<const Name extends string, R = unknown>(
    names: readonly Name[],
    options: { timeout?: Duration },
  ): Promise<Received<Name, R> | undefined>;
  waitForAny(names: readonly string[], options: { timeout?: Duration } = {}): Promise<unknown> {
    const read = ({ name, payload = null }: Signalled): Received => ({ name, payload });
    return this.#inFlow((flow) => {
      checkOptions(options, "waitForAny", ["timeout"]);
      const about = { names: listOf(names, "the names of waitForAny") };
      return this.#signal(flow, "await_signals", about, options, read);
    });
  }

  /** Start a child job, once however often this job runs, and give its result. Waits as `sleep` does. */
  call<R, O extends CallOptions = NoErrors>(
    name: string,
    job: TypedJob<R>,
    options?: O,
  ): Promise<Jsonified<R> | Failure<O>> {
    return this.#call(name, [job], options, ([result]) => result as Jsonified<R>);
  }

  /** The same for many children, which run side by side. The results are in their order. */
  gather<const Jobs extends readonly NewJob[], O extends CallOptions = NoErrors>(
    name: string,
    jobs: Jobs,
    options?: O,
  ): Promise<Results<Jobs, O>> {
    return this.#call(name, jobs, options, (results) => results as Results<Jobs, O>);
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
    const listed =
      Symbol.iterator in Object(jobs) ? [...(jobs as Iterable<NewJob>)] : [jobs as NewJob];
    return this.#ask("enqueue", { jobs: this.#spell(listed) });
  }

  /** Prepare for `complete`. Needed only above READ COMMITTED, before the transaction. */
  async isolate(): Promise<void> {
    // The answer also means that the feed is written, which it cannot be once the job has completed.
    if (this.#lease && !this.#fedSinceIsolate) return;
    this.#fedSinceIsolate = false;
    try {
      this.#lease = await this.#ask<Lease | null>("isolate", {});
    } catch (error) {
      this.#fedSinceIsolate = true;
      throw error;
    }
  }

  /** Complete the job inside `db`'s transaction, which fails if the lease is stale. */
  async complete(db: Target, result?: unknown): Promise<void> {
    // On a pool the job would complete at once, apart from the effects that it should commit with.
    if (isPool(db)) {
      const mistake = "complete needs the client of your transaction, not a pool";
      // Working programs of version 0.1 may pass postgres.js's.
      if (!("unsafe" in db)) throw new TypeError(mistake);
      process.emitWarning(`pgrondo: ${mistake}`);
    }
    const parseResult = this.#run.running?.parseResult;
    const parsed = parseResult ? await parseResult(result) : result;
    const stored = parsed == null ? null : storable(parsed, "the result");
    await this.isolate();
    this.#run.completion = { given: result, stored };
    if (!this.#lease) return;
    const params = [this.#lease.lease, this.id, stored];
    const call = "pgrondo.complete($1::bigint, $2::bigint, $3::jsonb)::text";
    await run(db, new Statement(this.#lease.schema, call, params, () => undefined));
    this.#mayHoldLock = true;
  }

  get #waitCounts(): WaitCounts {
    return (this.#counts ??= new WaitCounts(this.#run.job, this.#link));
  }

  async #ask<R>(type: string, fields: object): Promise<R> {
    this.#run.flow?.checkNotSuspended();
    return this.#send(type, fields);
  }

  async #send<R>(type: string, fields: object): Promise<R> {
    return (await this.#request(type, stringify(fields, `a ${type} request`))) as R;
  }

  /**
   * `complete` locks the job, so a write from inside its transaction would wait for that for ever.
   * After a rollback it may write again, and nothing tells us of one, so only time tells them apart.
   */
  #request(type: string, fields: string): Promise<unknown> {
    const answer = this.#link.ask(type, this.#run.job.id, fields);
    if (!this.#mayHoldLock || type === "isolate") return answer;
    return new Promise((resolve, reject) => {
      const problem =
        "the transaction that completes the job is still open: call complete last in it";
      const timer = setTimeout(() => reject(new CallFailed(problem, "unavailable")), OWN_LOCK_MS);
      void answer.then(resolve, reject).finally(() => clearTimeout(timer));
    });
  }

  #spell(jobs: readonly NewJob[]): Spelt[] {
    return this.#run.running?.producer.spell(jobs) ?? jobs.map(spell);
  }

  #signal(
    flow: Flow,
    type: string,
    about: { name: string } | { names: readonly string[] },
    { timeout }: { timeout?: Duration },
    read: (answer: Signalled) => unknown,
  ): Promise<unknown> {
    if (timeout != null) seconds(timeout);
    const signals = "name" in about ? [about.name] : about.names;
    const key = JSON.stringify("name" in about ? about.name : signals);
    const nth = this.#waitCounts.next(key);
    if (nth > 1 && "name" in about && flow.hasOvertakenWait(about.name)) {
      const problem = `an earlier wait for ${key} lost a race, and will still take the next such signal`;
      this.log(`${problem}: use waitForAny`, "warn");
    }
    return flow.wait(`signal ${key} ${nth}`, async () => {
      const answer = await this.#send<Signalled>(type, { ...about, nth, timeout });
      if (answer.status === "waiting") return { until: { signals, delay: answer.wait } };
      if (answer.status === "received") return { value: read(answer) };
      return { value: undefined, byTime: true };
    });
  }

  #call<R>(
    name: string,
    jobs: readonly NewJob[],
    options: CallOptions = {},
    read: (results: unknown[]) => R,
  ): Promise<R> {
    const look = async (): Promise<Answer<R>> => {
      const { detach, returnErrors } = options;
      const request = { name, jobs: this.#spell(jobs), detach };
      checkOptions(options, "a call", ["detach", "returnErrors"]);
      const answer = await this.#send<{ status: string; jobs: Called[] }>("call", request).catch(
        forGood,
      );
      if (answer.status === "waiting") return { until: { call: name } };
      const results = answer.jobs.map(({ id, kind, state, result, error }) =>
        state === "completed" ? (result ?? null) : new ChildFailed(id, kind, state, error ?? null),
      );
      const failed = returnErrors ? undefined : results.find((each) => each instanceof ChildFailed);
      return failed ? { error: failed } : { value: read(results) };
    };
    return this.#once(name, 'ctx.call("name", job), or ctx.gather("name", jobs)', (flow, release) =>
      flow.wait(`call ${name}`, release(look)),
    );
  }

  /** What `load_step` would answer, if the job came with its steps. */
  #knownStep(name: string): Promise<Stored> | undefined {
    const { job } = this.#run;
    if (job.steps == null) return undefined;
    // A save that seemed to fail may have landed, so a second try at a name asks. So does a name
    // that may be refused, since the refusal must come before the step's work.
    const tried = (this.#tried ??= new Set());
    if (tried.has(name) || !PLAIN_NAME.test(name)) return undefined;
    tried.add(name);
    return Promise.resolve({ found: Object.hasOwn(job.steps, name), result: job.steps[name] });
  }

  /** Hands out the flow's own promise, whose `Suspended` never counts as unhandled. */
  #inFlow<R>(begin: (flow: Flow) => Promise<R>): Promise<R> {
    try {
      return begin((this.#run.flow ??= new Flow(this.#run, this.#link)));
    } catch (error) {
      return Promise.reject(error);
    }
  }

  /**
   * In a loop, a reused name would silently give every turn the first turn's result. A function that
   * is wrapped in `release` frees the name if it fails, so that a failed step can be tried again.
   */
  #once<R>(
    name: string,
    usage: string,
    begin: (flow: Flow, release: Release) => Promise<R>,
  ): Promise<R> {
    return this.#inFlow((flow) => {
      flow.checkNotSuspended();
      checkName(name, usage);
      const names = (this.#names ??= new Set());
      if (names.has(name)) {
        const problem = `this run has already passed a step named ${JSON.stringify(name)}: number it`;
        // A `catch` or `Promise.allSettled` may swallow the error, and the step is then skipped.
        if (!this.#hasWarnedOfName) this.log(problem, "warn");
        this.#hasWarnedOfName = true;
        throw new Error(problem);
      }
      names.add(name);
      const failed = (error: unknown): never => {
        names.delete(name);
        throw error;
      };
      return begin(flow, (work) => () => work().catch(failed));
    });
  }
}
