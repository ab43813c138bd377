// A child's side of the protocol. Jobs and chunks queue for `concurrency` slots, and each outcome
// is written before the next job starts. A task that returns no promise costs none.
import { AsyncResource } from "node:async_hooks";
import { performThen } from "./attempt.js";
import type { Channel, Frame, SentJob } from "./channel.js";
import { performChunk } from "./chunk.js";
import type { Runnable } from "./hooks.js";
import type { JobFrame } from "./link.js";
import { Run } from "./run.js";
import { seconds, stringify } from "./values.js";

/** What the hello declares, in SQL's words. */
export interface Declaration {
  app?: string | undefined;
  schedules: object[];
  subscriptions?: object[];
}

/** @internal What an app brings to a worker. */
export interface Offer {
  schema: string;
  queues: string[];
  tasks: ReadonlyMap<string, Runnable>;
  declaration: Declaration;
}

/** What takes one slot: a job, or the jobs of a chunk. */
type Unit = [JobFrame, ...JobFrame[]];

/** How long jobs that never suspend may keep the event loop from frames, timers and other jobs. */
const TIME_SLICE_MS = 2;

// Kept from the start, since a library of fake timers may replace it later.
const { hrtime } = process;

/** The protocol's clock, in milliseconds. */
function clock(): number {
  const [seconds, nanoseconds] = hrtime();
  return seconds * 1e3 + nanoseconds / 1e6;
}

/** @internal */
export class Child {
  /** Called whenever a slot has come free. */
  onFinish: (() => void) | undefined;
  readonly #running = new Map<number, Run>();
  #busySlots = 0;
  /** Oldest first from `#next` on: `shift` is slow on a long array. */
  #waiting: Unit[] = [];
  #next = 0;
  /** True while `#startJobs` runs or is about to. */
  #starting = false;
  #yieldAt = 0;
  #announcesStarts = false;

  constructor(
    private readonly channel: Channel,
    private readonly offer: Offer,
    private readonly slots: number,
  ) {}

  /** The jobs whose code runs. */
  get running(): Run[] {
    return [...this.#running.values()];
  }

  get isIdle(): boolean {
    return this.#busySlots === 0 && this.#next === this.#waiting.length;
  }

  /** `more` is what depends on the way in which the supervisor is reached. */
  hello(more: { starts?: true; slot?: string | undefined; pid?: number }): void {
    const { tasks, declaration } = this.offer;
    const chunks = [...tasks].flatMap(([kind, { running }]) => {
      const { chunk: size, chunkWait } = running;
      const wait = chunkWait === undefined ? undefined : seconds(chunkWait);
      return size === undefined ? [] : [[kind, { size, wait }] as const];
    });
    const hello = {
      type: "hello",
      protocol: 1,
      ...more,
      kinds: [...tasks.keys()],
      concurrency: this.slots,
      ahead: true,
      clock: Math.floor(clock()),
      steps: true,
      aliases: true,
      chunks: Object.fromEntries(chunks),
      ...declaration,
    };
    this.#announcesStarts = more.starts === true;
    this.channel.send(`${stringify(hello, "the schedules or subscriptions")}\n`);
  }

  /** For when the supervisor is gone, and with it the leases. */
  interrupt(): void {
    [this.#waiting, this.#next] = [[], 0];
    for (const run of this.#running.values()) run.stop("lost");
  }

  receive(frames: Frame[]): void {
    this.#waiting = this.#waiting.slice(this.#next);
    this.#next = 0;
    for (const frame of frames) {
      if (frame.type === "job" && frame.kind !== undefined) this.#waiting.push([frame]);
      else if (frame.type === "job") this.#queue([frame]);
      else if (frame.type === "chunk") this.#queue(frame.jobs);
      else if (frame.type === "stop") {
        const run = this.#running.get(frame.id);
        if (run) run.stop(frame.reason);
        else this.#stopWaiting(frame.id);
      } else if (frame.type === "recall") {
        // The supervisor counts a job as started once there is a slot for it.
        this.#answer("released", this.#waiting.splice(this.slots - this.#busySlots).flat());
      }
    }
    this.wake();
  }

  #queue(jobs: SentJob[]): void {
    for (const job of jobs) if (job.kind === undefined) this.#answer("failed", [job], job.error);
    const readable = jobs.filter((job) => job.kind !== undefined);
    if (readable.length > 0) this.#waiting.push(readable as Unit);
  }

  #stopWaiting(id: number): void {
    for (const [place, unit] of this.#waiting.entries()) {
      const member = unit.findIndex((job) => job.id === id);
      if (member < 0) continue;
      const stopped = unit.splice(member, 1);
      if (unit.length === 0) this.#waiting.splice(place, 1);
      return this.#answer("stopped", stopped);
    }
  }

  #answer(type: string, jobs: JobFrame[], error?: string): void {
    this.channel.send(jobs.map(({ id }) => `${JSON.stringify({ type, id, error })}\n`).join(""));
  }

  /** Starts the jobs that can start. */
  wake(): void {
    if (this.#starting || this.#next === this.#waiting.length || this.#busySlots === this.slots)
      return;
    this.#starting = true;
    if (this.#busySlots === 0) this.#startJobs();
    else this.#startAfterPromises();
  }

  /** A job whose promise has settled must be reported before a later one can block the loop. */
  #startAfterPromises(): void {
    void Promise.resolve().then(() => process.nextTick(this.#startAfresh));
  }

  /** A job that polls for frames can start another, which must not inherit its trace or its scopes. */
  readonly #startAfresh = AsyncResource.bind(() => this.#startJobs());

  readonly #startJobs = (): void => {
    for (let unit; this.#busySlots < this.slots && (unit = this.#waiting[this.#next]);) {
      if (this.channel.isBehind) break;
      const now = clock();
      if (now > this.#yieldAt) return void setImmediate(this.#resume);
      this.#next++;
      if (this.#start(unit, now) && this.#busySlots < this.slots) return this.#startAfterPromises();
    }
    if (this.#next === this.#waiting.length) [this.#waiting, this.#next] = [[], 0];
    this.#starting = false;
  };

  readonly #resume = (): void => {
    this.#yieldAt = clock() + TIME_SLICE_MS;
    this.#startJobs();
  };

  /** True if it is still running. `now` was read after the outcome that freed this slot was written. */
  #start(unit: Unit, now: number): boolean {
    const job = unit[0];
    const task = this.offer.tasks.get(job.kind);
    if (task === undefined || (job.start_by != null && this.#isLate(job.id, job.start_by, now))) {
      this.#answer(task === undefined ? "unknown_kind" : "released", unit);
      return false;
    }
    this.#busySlots++;
    if (task.running.chunk !== undefined) {
      const runs = unit.map((each) => this.#begin(each));
      const performed = performChunk(task, runs, this.channel);
      void performed.then((lines) => this.#finish(unit, lines.join("")));
      return true;
    }
    const busy = this.#busySlots;
    performThen(task, this.#begin(job), this.channel, (line) => this.#finish(unit, line));
    return this.#busySlots === busy;
  }

  /** Whether the supervisor may have taken the job back, because it saw no sign of a start in time. */
  #isLate(id: number, latest: number, now: number): boolean {
    if (!this.#announcesStarts || this.#busySlots === 0 || now >= latest) return now >= latest;
    this.channel.send(`{"type":"started","id":${id}}\n`);
    return this.channel.isBehind || clock() >= latest;
  }

  #begin(job: JobFrame): Run {
    const run = new Run(job);
    this.#running.set(job.id, run);
    return run;
  }

  #finish(unit: Unit, outcomes: string): void {
    for (const job of unit) this.#running.delete(job.id);
    this.#busySlots--;
    this.channel.send(outcomes);
    this.onFinish?.();
    this.wake();
  }
}
