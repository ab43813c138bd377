// A job in memory that waits as it would in production, on a clock that only the test moves.
import { checkOptions } from "../arguments.js";
import { perform } from "../attempt.js";
import { spell, type Spelt } from "../enqueue.js";
import type { Duration } from "../errors.js";
import type { Jsonified } from "../json.js";
import type { Task } from "../task.js";
import { parse, seconds } from "../values.js";
import { type AnyTask, type Asked, JobInMemory, throughJson } from "./fake-job.js";

export interface SimulateOptions extends Partial<
  Pick<JobInMemory, "database" | "meta" | "parents" | "stubs" | "steps" | "checkpoint">
> {
  /** False to have a failed attempt only recorded in `error`, and not thrown as well. */
  throwErrors?: boolean;
}

interface Outcome {
  type: string;
  result?: unknown;
  error?: string;
  fatal?: boolean;
  delay?: Duration | null;
  signal?: string;
  signals?: string[];
  calls?: string[];
}

/** What a job and all its children share. Times are in seconds from the start. */
interface World {
  now: number;
  jobs: SimulatedJob[];
  throwErrors: boolean;
}

const MOST_RUNS = 100_000;
const LONGEST_BACKOFF = 3600;

/** `simulate` makes one. Each method resolves once neither the job nor its children can go on. */
export class SimulatedJob<R = unknown> extends JobInMemory {
  readonly kind: string;
  state: "waiting" | "retrying" | "completed" | "dead" = "waiting";
  result: R | undefined;
  /** What the latest attempt threw, if it failed. */
  error: unknown;
  /** How often the handler has been called. */
  runs = 0;
  readonly #world: World;
  readonly #task: AnyTask;
  readonly #job: Spelt;
  readonly #unread: { name: string; payload: unknown }[] = [];
  readonly #deadlines = new Map<string, number>();
  readonly #answers = new Map<string, object>();
  readonly #calls = new Map<string, SimulatedJob[]>();
  /** The waits that it has begun, and the calls that have been answered. */
  readonly #reached = new Set<string>();
  #outcome: Outcome = { type: "snoozed" };
  #dueAt: number;
  /** The failures that count towards the limit of attempts. */
  #failures = 0;

  /** @internal */
  constructor(world: World, task: AnyTask, job: Spelt, given: SimulateOptions) {
    super();
    Object.assign(this, given);
    this.kind = job.kind;
    this.id = world.jobs.push(this);
    this.#world = world;
    this.#task = task;
    this.#job = job;
    this.#dueAt = world.now + seconds((job.options.delay as Duration | undefined) ?? 0);
  }

  /** The jobs that it has started with `ctx.call` and `ctx.gather`. */
  get children(): SimulatedJob[] {
    return [...this.#calls.values()].flat();
  }

  /** What would make it run again: one of these signals, the children of a call, or time. */
  get waitingFor(): { signals: string[]; calls: string[]; seconds: number | null } {
    const { signal, signals = signal === undefined ? [] : [signal], calls = [] } = this.#outcome;
    const left = this.#dueAt === Infinity ? null : this.#dueAt - this.#world.now;
    return { signals, calls, seconds: left };
  }

  /** Send a signal, which is kept until the job waits for it. */
  async signal(name: string, payload?: unknown): Promise<void> {
    if (this.#hasEnded) throw new Error(`the job is ${this.state}, and takes no signal`);
    this.#unread.push({ name, payload: throughJson(payload, "the signal's payload") });
    await this.runUntil(this.#world.now);
  }

  /** Let this much time pass; by default, until the next sleep, timeout or back-off ends. */
  async skip(duration?: Duration): Promise<void> {
    const until = duration === undefined ? this.#nextDue() : this.#world.now + seconds(duration);
    if (until === Infinity)
      throw new Error(`the job is ${this.state}, and no time will change that`);
    await this.runUntil(until);
  }

  /** @internal */
  async runUntil(until: number): Promise<void> {
    const world = this.#world;
    for (let runs = 0; runs < MOST_RUNS;) {
      const before = runs;
      for (const job of world.jobs) {
        if (!job.#isReady) continue;
        runs++;
        await job.#runOnce();
      }
      if (runs > before) continue;
      if (world.now >= until) return;
      world.now = Math.min(this.#nextDue(), until);
    }
    throw new Error(`the simulation is still busy after ${MOST_RUNS} runs`);
  }

  #nextDue(): number {
    return this.#world.jobs.reduce((soonest, job) => Math.min(soonest, job.#dueAt), Infinity);
  }

  get #hasEnded(): boolean {
    return this.state === "completed" || this.state === "dead";
  }

  get #isReady(): boolean {
    const { signals, calls } = this.waitingFor;
    return (
      this.#dueAt <= this.#world.now ||
      this.#unread.some(({ name }) => signals.includes(name)) ||
      calls.some((name) => this.#calls.get(name)?.every((child) => child.#hasEnded))
    );
  }

  /** It grows whenever the job has got further, which renews its `stepAttempts`. */
  get #headway(): number {
    return Object.keys(this.steps).length + this.#reached.size;
  }

  async #runOnce(): Promise<void> {
    const [run, link] = this.begin(this.#task, this.#job);
    const before = this.#headway;
    this.runs++;
    const outcome = (this.#outcome = parse(await perform(this.#task, run, link)) as Outcome);
    const { max_attempts, step_attempts, backoff } = this.#job.options;
    if (step_attempts != null && this.#headway > before) this.#failures = 0;
    let delay = outcome.delay == null ? Infinity : seconds(outcome.delay);
    this.error = run.failure?.error;
    if (outcome.type === "completed") {
      this.state = "completed";
      this.result = (
        run.completion ? parse(run.completion.stored ?? "null") : (outcome.result ?? null)
      ) as R;
    } else if (outcome.type === "waiting" || outcome.type === "snoozed") {
      this.state = "waiting";
    } else if (outcome.fatal || ++this.#failures >= Number(step_attempts ?? max_attempts ?? 20)) {
      this.state = "dead";
    } else {
      this.state = "retrying";
      this.attempt++;
      const first = seconds((backoff as Duration | undefined) ?? 1);
      const doubled = Math.min(first * 2 ** (this.#failures - 1), Math.max(first, LONGEST_BACKOFF));
      if (outcome.delay == null) delay = doubled;
    }
    this.#dueAt = this.#hasEnded ? Infinity : this.#world.now + delay;
    // A child's failure is for its parent to handle, so only the first job's is thrown.
    if (run.failure && this.#world.throwErrors && this.#world.jobs[0] === this) throw this.error;
  }

  /** The seconds that are left of a wait, which began when it was first asked about. */
  #left(key: string, duration: Duration): number {
    const deadline = this.#deadlines.get(key) ?? this.#world.now + seconds(duration);
    this.#deadlines.set(key, deadline);
    // Sums of fractions leave crumbs, which would be waits too short to move the clock.
    return Math.max(0, Math.round((deadline - this.#world.now) * 1e6) / 1e6);
  }

  /** @internal */
  protected sleep(name: string, duration: Duration): number {
    this.#reached.add(`sleep ${name}`);
    return this.#left(`sleep ${name}`, duration);
  }

  /** @internal */
  protected awaitSignals({ name, names, nth, timeout }: Asked): object {
    const key = JSON.stringify([names ?? name, nth]);
    this.#reached.add(key);
    const stored = this.#answers.get(key);
    if (stored) return stored;
    const place = this.#unread.findIndex((sent) => (names ?? [name]).includes(sent.name));
    const wait = timeout == null ? null : this.#left(key, timeout);
    if (place < 0 && wait !== 0) return { status: "waiting", wait };
    const answer =
      place < 0
        ? { status: "timed_out" }
        : { status: "received", ...this.#unread.splice(place, 1)[0] };
    this.#answers.set(key, answer);
    return answer;
  }

  /** @internal */
  protected call(parent: AnyTask, { name, jobs }: Asked): object {
    const { stubs, database } = this;
    const children =
      this.#calls.get(name) ??
      jobs.map(
        (job) =>
          new SimulatedJob(this.#world, this.taskFor(parent, job.kind), job, { stubs, database }),
      );
    this.#calls.set(name, children);
    if (!children.every((child) => child.#hasEnded)) return { status: "waiting" };
    this.#reached.add(`call ${name}`);
    const ended = children.map((child) => {
      const { id, kind, state, result } = child;
      return { id, kind, state, result, error: child.#outcome.error };
    });
    return { status: "ended", jobs: ended };
  }
}

/**
 * Run a task with no database, as production would: it is unwound at each sleep and wait, and runs
 * again from its start. Time passes only by `skip`, and a wait ends only by a signal or its timeout.
 */
export async function simulate<A, R, Parsed, Returned>(
  task: Task<A, R, Parsed, Returned>,
  args?: A,
  options: SimulateOptions = {},
): Promise<SimulatedJob<Jsonified<R>>> {
  checkOptions(options, "simulate", [
    "database",
    "meta",
    "parents",
    "stubs",
    "steps",
    "checkpoint",
    "throwErrors",
  ]);
  const { throwErrors = true, ...given } = options;
  const world = { now: 0, jobs: [], throwErrors };
  const spelt = spell({ kind: task.kind, args, options: task.defaults });
  const job = new SimulatedJob<Jsonified<R>>(world, task, spelt, given);
  await job.runUntil(0);
  return job;
}
