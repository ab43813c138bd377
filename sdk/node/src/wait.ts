// Awaits results. All who wait on one connection share one polling query.
import { type Duration, JobFailed, WaitTimeout } from "./errors.js";
import { rows, run, Statement, type Target } from "./statement.js";
import { seconds } from "./values.js";

export interface WaitOptions {
  /** Default none. */
  timeout?: Duration;
  signal?: AbortSignal;
}

interface Answer {
  writing: boolean;
  ended: {
    id: number;
    state: "completed" | "dead" | "cancelled" | null;
    result: unknown;
    error: string | null;
  }[];
}

interface Waiter {
  id: number;
  resolve(result: unknown): void;
  reject(error: unknown): void;
}

const FIRST_PAUSE = 5;
const LONGEST_PAUSE = 250;
const LONGEST_TIMER = 2 ** 31 - 1;
const POLL = `jsonb_build_object('writing', pg_current_xact_id_if_assigned() IS NOT NULL, 'ended', ${rows(
  "SELECT * FROM pgrondo.results($1::bigint[])",
)})`;

/** The waiters of one connection. */
export class Waiters {
  readonly #waiters = new Set<Waiter>();
  #pause = FIRST_PAUSE;
  #timer: ReturnType<typeof setTimeout> | undefined;
  #polling = false;

  constructor(
    private readonly schema: string,
    private readonly db: Target,
  ) {}

  async wait(id: number, { timeout, signal }: WaitOptions): Promise<unknown> {
    signal?.throwIfAborted();
    if (!Number.isSafeInteger(id)) throw new TypeError("a job's id must be an integer");
    const limit = timeout === undefined ? Infinity : seconds(timeout) * 1000;
    let waiter!: Waiter;
    const outcome = new Promise((resolve, reject) =>
      this.#waiters.add((waiter = { id, resolve, reject })),
    );
    const abort = (): void => waiter.reject(signal?.reason);
    const expire = (): void => waiter.reject(new WaitTimeout(`job ${id} did not end in time`));
    const timer = limit < LONGEST_TIMER ? setTimeout(expire, limit) : undefined;
    signal?.addEventListener("abort", abort);
    if (this.#pause !== FIRST_PAUSE || this.#timer === undefined) this.#schedule(0);
    this.#pause = FIRST_PAUSE;
    try {
      return await outcome;
    } finally {
      clearTimeout(timer);
      signal?.removeEventListener("abort", abort);
      this.#waiters.delete(waiter);
      if (this.#waiters.size === 0) this.#schedule(0);
    }
  }

  #schedule(delay: number): void {
    clearTimeout(this.#timer);
    this.#timer =
      this.#polling || this.#waiters.size === 0
        ? undefined
        : setTimeout(() => void this.#poll(), delay);
  }

  async #poll(): Promise<void> {
    this.#polling = true;
    const asked = [...this.#waiters];
    const ids = `{${[...new Set(asked.map((waiter) => waiter.id))].join()}}`;
    try {
      const answer = await run(
        this.db,
        new Statement(this.schema, POLL, [ids], (found: Answer) => found),
      );
      const ended = new Map(answer.ended.map((job) => [job.id, job]));
      for (const waiter of asked) settle(waiter, ended.get(waiter.id), answer.writing);
    } catch (error) {
      for (const waiter of asked) waiter.reject(error);
    }
    this.#polling = false;
    this.#schedule(this.#pause);
    this.#pause = Math.min(this.#pause * 1.5, LONGEST_PAUSE);
  }
}

function settle(
  { id, resolve, reject }: Waiter,
  job: Answer["ended"][number] | undefined,
  writing: boolean,
): void {
  if (job === undefined) {
    const why = "this transaction has written, and no worker sees its jobs until it ends";
    if (writing) reject(new Error(`commit before you wait for job ${id}: ${why}`));
  } else if (job.state === "completed") resolve(job.result);
  else if (job.state === null)
    reject(new RangeError(`job ${id} is unknown, or past the retention`));
  else reject(new JobFailed(id, job.state, job.error));
}
