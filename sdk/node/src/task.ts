import { start } from "./attempt.js";
import type { Context } from "./context.js";
import { many, merge, one } from "./enqueue.js";
import type { Running } from "./hooks.js";
import type { Link, Run } from "./run.js";
import { run, type Statement, type Target } from "./statement.js";
import type { Enqueued, NewJob, Options } from "./types.js";

export type Handler<A, R> = (args: A, ctx: Context) => R | PromiseLike<R>;

/** The args may be left out if the task needs none. */
type Call<A> = object extends A ? [args?: A, options?: Options] : [args: A, options?: Options];

/** A function that runs as a job, and the ways to enqueue it. `App.task` makes one. */
export class Task<A = unknown, R = unknown> {
  readonly kind: string;
  readonly handler: Handler<A, R>;
  /** @internal */
  readonly defaults: Options;
  /** @internal */
  readonly running: Running;
  readonly #schema: string;

  /** @internal */
  constructor(
    schema: string,
    kind: string,
    handler: Handler<A, R>,
    defaults: Options,
    running: Running,
  ) {
    this.#schema = schema;
    this.kind = kind;
    this.handler = handler;
    this.defaults = defaults;
    this.running = running;
  }

  /** A copy of the task that enqueues with these options on top of its own. */
  options(options: Options): Task<A, R> {
    return new Task(
      this.#schema,
      this.kind,
      this.handler,
      merge(this.defaults, options),
      this.running,
    );
  }

  /** The job, not yet enqueued: for `enqueueJobs`, a batch's callback or a schedule. */
  job(...[args, options]: Call<A>): NewJob<R> {
    return {
      kind: this.kind,
      args: args === undefined ? {} : args,
      options: merge(this.defaults, options),
    };
  }

  /** The statement of `enqueue`, for an ORM to run. */
  statement(...call: Call<A>): Statement<Enqueued> {
    return one(this.#schema, this.job(...call));
  }

  /** Enqueue a job in `db`'s transaction. */
  async enqueue(db: Target, ...call: Call<A>): Promise<Enqueued> {
    return run(db, this.statement(...call));
  }

  /** Enqueue a job for each of `args`, in one statement. */
  async enqueueMany(db: Target, args: Iterable<A>, options?: Options): Promise<Enqueued[]> {
    return run(db, many(this.#schema, this.kind, [...args], merge(this.defaults, options)));
  }

  /** @internal Calls the handler for one attempt, inside its trace if it has one. */
  start(attempt: Run, link: Link): unknown {
    return start(this, attempt, link);
  }
}
