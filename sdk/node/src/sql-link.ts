// Answers a task's requests on a database connection, by the job's lease, as a supervisor would.
import { CallFailed } from "./errors.js";
import type { Link } from "./link.js";
import { Statement } from "./statement.js";
import { run, serverError, type Target } from "./targets.js";
import requests from "./requests.json";

/** The SQL for each request, copied from sdk/contract. */
const REQUESTS: Record<string, string> = requests;

/** @internal */
export class SqlLink implements Link {
  /** Resolves once all that was told or asked so far has been written. */
  told: Promise<unknown> = Promise.resolve();
  #feedError: string | undefined;

  constructor(
    protected readonly schema: string,
    protected readonly db: Target,
    protected readonly lease: string,
  ) {}

  async ask(type: string, id: number, fields: string): Promise<unknown> {
    const value = await this.#inTurn(type, id, fields);
    return type === "isolate" ? { lease: this.lease, schema: this.schema } : value;
  }

  tell(type: string, id: number, fields: string): void {
    const isEntry = type === "emit" || type === "log";
    this.told = this.told.then(async () => {
      if (isEntry && this.#feedError !== undefined) return;
      await this.#call(type, id, fields).catch(({ code, message }: CallFailed) => {
        // A stale lease is no loss: the job may have completed in its own transaction meanwhile.
        if (isEntry && code === "unavailable") this.#feedError = message;
      });
    });
  }

  /** Waits for all to be written. A feed skips nothing, so an attempt that lost an entry has failed. */
  async confirm(id: number, outcome: string): Promise<string> {
    await this.told;
    if (this.#feedError === undefined || outcome.startsWith('{"type":"failed"')) return outcome;
    const error = `could not store the job's feed: ${this.#feedError}`;
    return JSON.stringify({ type: "failed", id, error });
  }

  /** One by one, so that the feed stays in order, and a single connection is enough. */
  #inTurn(type: string, id: number, fields: string): Promise<unknown> {
    const answer = this.told.then(() => this.#call(type, id, fields));
    this.told = answer.catch(() => null);
    return answer;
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
