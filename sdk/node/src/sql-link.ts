// Answers a task's requests on a database connection, by the job's lease, as a supervisor would.
import { CallFailed } from "./errors.js";
import type { Link } from "./link.js";
import { Statement } from "./statement.js";
import { run, serverError, type Target } from "./targets.js";
import requests from "./requests.json";

/** The SQL for each request, copied from sdk/contract. */
const REQUESTS: Record<string, string> = requests;

const LIMIT_MS = 30_000;
/** Not zero, since a task may still save a step or a checkpoint once it is stopped. */
const LIMIT_AFTER_STOP_MS = 1000;

class Unanswered extends CallFailed {
  constructor(when: string) {
    super(
      `the handler's db gave no answer ${when}. Its connections may all be held by tasks: give db a pool of its own`,
      "unavailable",
    );
  }
}

/** @internal */
export class SqlLink implements Link {
  /** Resolves once all that was told or asked so far has been written. */
  told: Promise<unknown> = Promise.resolve();
  /** The same, up to the last entry of the feed. */
  #fed: Promise<unknown> | undefined;
  #feedError: string | undefined;
  #isolatedEarly: Promise<boolean> | undefined;
  /** The error of the latest call that was given up in its turn. */
  #stall: Unanswered | undefined;

  /** Given the job's signal as `stopped`, no call waits for ever. */
  constructor(
    protected readonly schema: string,
    protected readonly db: Target,
    protected readonly lease: string,
    private readonly stopped?: AbortSignal,
  ) {}

  /**
   * By the time of `complete`, the task may hold the pool's last connection. Most tasks never need
   * this call, so it holds one up for `ms` at most. It then keeps its place in the pool's line.
   */
  isolateEarly(id: number, ms: number): Promise<void> {
    return new Promise((resolve) => {
      const timer = setTimeout(resolve, ms);
      this.#isolatedEarly = this.#callInTime("isolate", id, "{}")
        .then(
          () => true,
          () => false,
        )
        .finally(() => {
          clearTimeout(timer);
          resolve();
        });
    });
  }

  async ask(type: string, id: number, fields: string): Promise<unknown> {
    if (type !== "isolate") return this.#inTurn(type, id, fields);
    await ((await this.#isolatedEarly) ? this.#fed : this.#inTurn(type, id, fields));
    if (this.#feedError !== undefined) throw new CallFailed(this.#feedError, "unavailable");
    return { lease: this.lease, schema: this.schema };
  }

  tell(type: string, id: number, fields: string): void {
    const isEntry = type === "emit" || type === "log";
    const stall = this.#stall;
    this.told = this.told.then(async () => {
      if (isEntry && this.#feedError !== undefined) return;
      await this.#takeTurn(stall, type, id, fields).catch(({ code, message }: CallFailed) => {
        // A stale lease is no loss: the job may have completed in its own transaction meanwhile.
        if (isEntry && code === "unavailable") {
          this.#feedError = `could not store the job's feed: ${message}`;
        }
      });
    });
    if (isEntry) this.#fed = this.told;
  }

  /** Waits for all to be written. A feed skips nothing, so an attempt that lost an entry has failed. */
  async confirm(id: number, outcome: string): Promise<string> {
    await this.told;
    if (this.#feedError === undefined || outcome.startsWith('{"type":"failed"')) return outcome;
    return JSON.stringify({ type: "failed", id, error: this.#feedError });
  }

  /** One by one, so that the feed stays in order, and a single connection is enough. */
  #inTurn(type: string, id: number, fields: string): Promise<unknown> {
    const stall = this.#stall;
    const answer = this.told.then(() => this.#takeTurn(stall, type, id, fields));
    this.told = answer.catch(() => null);
    return answer;
  }

  /** Those that waited behind a call that was given up fail with it, or their limits would add up. */
  async #takeTurn(
    stallWhenMade: Unanswered | undefined,
    type: string,
    id: number,
    fields: string,
  ): Promise<unknown> {
    if (this.#stall !== stallWhenMade) throw this.#stall;
    try {
      return await this.#callInTime(type, id, fields);
    } catch (error) {
      if (error instanceof Unanswered) this.#stall = error;
      throw error;
    }
  }

  #callInTime(type: string, id: number, fields: string): Promise<unknown> {
    const { stopped } = this;
    const answer = this.#call(type, id, fields);
    if (stopped === undefined) return answer;
    return new Promise((resolve, reject) => {
      const timers: NodeJS.Timeout[] = [];
      const giveUp = (ms: number, when: string): void => {
        const fail = (): void => reject(new Unanswered(when));
        timers.push(setTimeout(fail, ms));
      };
      const onStop = (): void => giveUp(LIMIT_AFTER_STOP_MS, "before the job was stopped");
      giveUp(LIMIT_MS, `in ${LIMIT_MS / 1000} s`);
      if (stopped.aborted) onStop();
      else stopped.addEventListener("abort", onStop);
      void answer.then(resolve, reject).finally(() => {
        for (const timer of timers) clearTimeout(timer);
        stopped.removeEventListener("abort", onStop);
      });
    });
  }

  async #call(type: string, id: number, fields: string): Promise<unknown> {
    const call = `(SELECT ${REQUESTS[type]} FROM (SELECT $1::bigint, $2::bigint, $3::jsonb) q (lease, job, asked))`;
    const params = [this.lease, id, fields];
    try {
      return await run(
        this.db,
        new Statement(this.schema, call, params, (found: unknown) => found),
      );
    } catch (error) {
      const { code, message, cause } = serverError(error);
      const isRefusal = /^(22|54)\w{3}$/.test(String(code));
      const kind = code === "55000" ? "stale" : isRefusal ? "invalid" : "unavailable";
      throw Object.assign(new CallFailed(message, kind), { cause });
    }
  }
}
