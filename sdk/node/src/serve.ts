// A child of `pgrondo run`. Jobs queue for `concurrency` slots, and each outcome is written before
// the next job starts. A task that returns no promise costs none.
import { start } from "./attempt.js";
import { Channel, type Frame } from "./channel.js";
import type { Runnable } from "./hooks.js";
import { isThenable, type JobFrame, Run } from "./run.js";
import type { Declaration } from "./runner.js";
import { loadTracing } from "./tracing.js";
import { stringify } from "./values.js";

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
  readonly #channel: Channel;
  readonly #slots = Math.max(1, Number(process.env.PGRONDO_JOBS_PER_CHILD) || 1);
  readonly #running = new Map<number, Run>();
  /** Oldest first from `#next` on: `shift` is slow on a long array. */
  #waiting: JobFrame[] = [];
  #next = 0;
  /** True while `#startJobs` runs or is about to. */
  #starting = false;
  #yieldAt = 0;

  constructor(
    descriptor: number,
    private readonly tasks: ReadonlyMap<string, Runnable>,
  ) {
    this.#channel = new Channel(descriptor, (frames) => this.#receive(frames));
  }

  async serve(declaration: Declaration): Promise<void> {
    loadTracing();
    const kinds = [...this.tasks.keys()];
    const hello = {
      type: "hello",
      protocol: 1,
      kinds,
      concurrency: this.#slots,
      ahead: true,
      clock: Math.floor(clock()),
      steps: true,
      ...declaration,
    };
    this.#channel.send(`${stringify(hello, "the schedules")}\n`);
    await this.#channel.ended;
    if (this.#running.size > 0 || this.#next < this.#waiting.length) process.exit(1);
  }

  #receive(frames: Frame[]): void {
    this.#waiting = this.#waiting.slice(this.#next);
    this.#next = 0;
    for (const frame of frames) {
      if (frame.type === "job") {
        if (frame.kind !== undefined) this.#waiting.push(frame);
        else this.#answer("failed", [frame], frame.error);
      } else if (frame.type === "stop") {
        this.#running.get(frame.id)?.stop(frame.reason);
        const place = this.#waiting.findIndex((job) => job.id === frame.id);
        if (place >= 0) this.#answer("stopped", this.#waiting.splice(place, 1));
      } else if (frame.type === "recall") {
        // The supervisor counts a job as started once there is a slot for it.
        this.#answer("released", this.#waiting.splice(this.#slots - this.#running.size));
      }
    }
    this.#wake();
  }

  #answer(type: string, jobs: JobFrame[], error?: string): void {
    this.#channel.send(jobs.map(({ id }) => `${JSON.stringify({ type, id, error })}\n`).join(""));
  }

  #wake(): void {
    if (this.#starting || this.#next === this.#waiting.length || this.#running.size === this.#slots)
      return;
    this.#starting = true;
    if (this.#running.size === 0) this.#startJobs();
    else this.#startAfterPromises();
  }

  /** A job whose promise has settled must be reported before a later one can block the loop. */
  #startAfterPromises(): void {
    void Promise.resolve().then(() => process.nextTick(this.#startJobs));
  }

  readonly #startJobs = (): void => {
    for (let job; this.#running.size < this.#slots && (job = this.#waiting[this.#next]);) {
      if (performance.now() > this.#yieldAt) return void setImmediate(this.#resume);
      this.#next++;
      if (this.#start(job) && this.#running.size < this.#slots) return this.#startAfterPromises();
    }
    if (this.#next === this.#waiting.length) [this.#waiting, this.#next] = [[], 0];
    this.#starting = false;
  };

  readonly #resume = (): void => {
    this.#yieldAt = performance.now() + TIME_SLICE_MS;
    this.#startJobs();
  };

  /** True if the job is still running. */
  #start(job: JobFrame): boolean {
    const task = this.tasks.get(job.kind);
    if (task === undefined) {
      this.#answer("unknown_kind", [job]);
      return false;
    }
    // The outcome that freed this slot has been written. If that was too late for the supervisor
    // to see, it has taken the job back.
    if (job.start_by != null && clock() >= job.start_by) {
      this.#answer("released", [job]);
      return false;
    }
    const run = new Run(job);
    this.#running.set(job.id, run);
    let outcome: string;
    try {
      const result = start(task, run, this.#channel);
      if (isThenable(result)) {
        Promise.resolve(result).then(
          (value) => this.#finish(run, run.returned(value)),
          (error: unknown) => this.#finish(run, run.threw(error)),
        );
        return true;
      }
      outcome = run.returned(result);
    } catch (error) {
      outcome = run.threw(error);
    }
    this.#finish(run, outcome);
    return false;
  }

  #finish(run: Run, outcome: string): void {
    this.#running.delete(run.job.id);
    this.#channel.send(outcome);
    this.#wake();
  }
}
