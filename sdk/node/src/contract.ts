import { listOf } from "./arguments.js";
import type { Client } from "./client.js";
import { merge } from "./enqueue.js";
import type { Jsonified } from "./json.js";
import { check, isSchema, type Schema } from "./schema.js";
import type { Statement } from "./statement.js";
import { run, type Target } from "./targets.js";
import type { Enqueued, Id, Options, TypedJob } from "./types.js";
import { parse, stringify } from "./values.js";
import type { WaitAllOptions, Waited, WaitOptions } from "./wait.js";

/** The args may be left out if the task needs none. */
type Call<A> = object extends A ? [args?: A, options?: Options] : [args: A, options?: Options];

export interface Schemas<A = unknown, R = unknown, Parsed = A, Returned = R> {
  /** Checked at the enqueue, and again before the handler, which gets its output. */
  args?: Schema<A, Parsed> | undefined;
  /** Checks what the handler returns. Its output is stored. */
  result?: Schema<Returned, R> | undefined;
}

/**
 * All that a producer knows of a task. `App.contract` makes one.
 *
 * A producer gives `A` and the handler gets `Parsed`. The handler gives `Returned` and `R` is stored.
 */
export class Contract<A = unknown, R = unknown, Parsed = A, Returned = R> {
  readonly kind: string;
  readonly schemas: Schemas<A, R, Parsed, Returned>;
  /** @internal */
  readonly defaults: Options;
  /** @internal */
  readonly client: Client;

  /** @internal */
  constructor(
    client: Client,
    kind: string,
    schemas: Schemas<A, R, Parsed, Returned>,
    defaults: Options,
  ) {
    for (const [name, schema] of Object.entries(schemas)) {
      if (schema !== undefined && !isSchema(schema)) {
        throw new TypeError(`${name} of ${kind} must be a Standard Schema, such as z.object({})`);
      }
    }
    this.client = client;
    this.kind = kind;
    this.schemas = schemas;
    this.defaults = defaults;
  }

  /** A copy that enqueues with these options on top of its own. */
  options(options: Options): Contract<A, R, Parsed, Returned> {
    return new Contract(this.client, this.kind, this.schemas, merge(this.defaults, options));
  }

  /** The job, not yet enqueued: for `enqueueJobs`, a child, a batch's callback or a schedule. */
  job(...[args, options]: Call<A>): TypedJob<R> {
    const checking = this.#check(args);
    if (checking === undefined) return this.#job(args, options);
    checking.catch(() => undefined);
    throw new TypeError(
      `the schema of ${this.kind} is asynchronous, so only enqueue and enqueueMany can check its args`,
    );
  }

  /** The statement of `enqueue`, for an ORM to run. */
  statement(...call: Call<A>): Statement<Enqueued> {
    return this.client.producer.one(this.job(...call));
  }

  /** Enqueue a job in `db`'s transaction. */
  async enqueue(db: Target, ...[args, options]: Call<A>): Promise<Enqueued> {
    const checking = this.#check(args);
    if (checking) await checking;
    return run(db, this.client.producer.one(this.#job(args, options)));
  }

  /** Enqueue a job for each of `args`, in one statement. */
  async enqueueMany(db: Target, args: Iterable<A>, options?: Options): Promise<Enqueued[]> {
    const all = listOf(args, "the args of enqueueMany");
    if (this.schemas.args) await Promise.all(all.map(async (each, n) => this.#check(each, n)));
    return run(db, this.client.producer.many(this.kind, all, merge(this.defaults, options)));
  }

  /** `App.wait`, with the type of this task's result. */
  wait(db: Target, id: Id, options?: WaitOptions): Promise<Jsonified<R>> {
    return this.client.wait(db, id, options);
  }

  /** `App.waitAll`, with the type of this task's results. */
  waitAll<ReturnErrors extends boolean = false>(
    db: Target,
    ids: Iterable<Id>,
    options?: WaitAllOptions<ReturnErrors>,
  ): Promise<Waited<Jsonified<R>, ReturnErrors>[]> {
    return this.client.waitAll(db, ids, options);
  }

  #job(args: unknown = {}, options?: Options): TypedJob<R> {
    return { kind: this.kind, args, options: merge(this.defaults, options) };
  }

  /** The worker gets the args from JSON, so that is the form to check: a `Date` is a text there. */
  #check(args: unknown = {}, index?: number): Promise<unknown> | undefined {
    if (this.schemas.args === undefined) return undefined;
    const what = `the args of ${this.kind}${index === undefined ? "" : ` at index ${index}`}`;
    const output = check(this.schemas.args, parse(stringify(args, what)), what);
    return output instanceof Promise ? output : undefined;
  }
}
