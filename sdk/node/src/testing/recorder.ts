import { FOR_TENANTS, MANY, MIXED, ONE, PUBLISH, type Spelt } from "../enqueue.js";
import type { Statement } from "../statement.js";
import type { Target } from "../targets.js";
import type { Enqueued, NewJob, Options } from "../types.js";
import { parse, record } from "../values.js";

interface Message {
  topic: string;
  payload: unknown;
  options: Options;
}

/** @internal Adds jobs to `jobs` in the form that `task.job` gives them. */
export function keep(jobs: Required<NewJob>[], added: Spelt[]): Enqueued[] {
  return added.map((job) => ({ id: jobs.push(unspell(job)), duplicate: false }));
}

/** @internal */
export function unspell({ kind, args, queue, options }: Spelt): Required<NewJob> {
  return { kind, args, options: record(queue === "default" ? options : { ...options, queue }) };
}

/** Stands in for a connection. It keeps what is enqueued in `jobs`, and what is published too. */
export function recorder(): Target & { jobs: Required<NewJob>[] } & { published: Message[] } {
  const jobs: Required<NewJob>[] = [];
  const published: Message[] = [];
  const answer = ({ expression, values }: Statement<unknown>): unknown => {
    if (expression === PUBLISH) {
      const [topic, payload, options] = values as [string, string, string];
      published.push({ topic, payload: parse(payload), options: record(parse(options)) });
      return [];
    }
    const [kind, args, queue, options] = values as [string, string, string, string];
    if (expression === MIXED || expression === FOR_TENANTS) {
      return keep(jobs, parse(kind) as Spelt[]);
    }
    if (expression !== ONE && expression !== MANY) {
      throw new TypeError("a recorder only takes enqueues: this call needs a database");
    }
    const each = parse(expression === ONE ? `[${args}]` : args) as unknown[];
    const added = each.map((one) => ({
      kind,
      args: one,
      queue,
      options: parse(options) as Spelt["options"],
    }));
    const ids = keep(jobs, added).map(({ id }) => id);
    return expression === ONE ? ids[0] : ids;
  };
  return Object.assign(
    async (statement: Statement<unknown>) => [[JSON.stringify(answer(statement))]],
    { jobs, published },
  );
}
