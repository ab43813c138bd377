import { warnOfOptions } from "./arguments.js";
import type { ChunkHandler } from "./chunk.js";
import { Contract, type Schemas } from "./contract.js";
import { merge, spell, spellRef } from "./enqueue.js";
import type { ChunkOptions, RunOptions } from "./hooks.js";
import { migrate, type Migrated, type MigrateOptions } from "./migrate.js";
import { type Declaration, Runner } from "./runner.js";
import type { Schema } from "./schema.js";
import { type Handler, Task } from "./task.js";
import type { NewJob, Options, TaskRef, Timing } from "./types.js";
import { stringify } from "./values.js";

export type AppOptions = {
  /** Default: `PGRONDO_SCHEMA`, else `pgrondo`. */
  schema?: string;
  /** An app with a name owns what it declares: what its code no longer has is removed. */
  name?: string;
  /** Options for every task and contract, beneath their own. */
  defaults?: Options & RunOptions;
};

type NoChunk = RunOptions & { chunk?: undefined };
type AnyOptions = Options & Partial<ChunkOptions> & Schemas;

/** A set of tasks, schedules and subscriptions. It holds no connection. */
export class App extends Runner {
  readonly name: string | undefined;
  /** @internal */
  readonly tasks = new Map<string, Task<never, unknown, never>>();
  readonly #defaults: Options & RunOptions;
  readonly #schedules = new Map<string, object>();
  readonly #subscriptions = new Map<string, object>();

  constructor(options: AppOptions = {}) {
    super(options.schema || process.env.PGRONDO_SCHEMA || "pgrondo");
    warnOfOptions(options, "new App", ["schema", "name", "defaults"]);
    const { name, defaults = {} } = options;
    if (name !== undefined && (typeof name !== "string" || name === "")) {
      throw new TypeError("an app's name must be a text that is not empty");
    }
    this.name = name;
    this.#defaults = defaults;
  }

  /** Describe a task apart from its handler, so that a producer imports no handler code. */
  contract<A = unknown, R = unknown, Parsed = A, Returned = R>(
    kind: string,
    options: Options & Schemas<A, R, Parsed, Returned> = {},
  ): Contract<A, R, Parsed, Returned> {
    if (typeof kind !== "string") throw new TypeError('a contract needs a kind, such as "greet"');
    const { args, result, ...own } = options;
    const [, stored] = this.splitOptions(own);
    const misplaced = Object.keys(own).find((name) => !(name in stored));
    if (misplaced) throw new TypeError(`${misplaced} goes with the handler, in app.task`);
    const [, defaults] = this.splitOptions(merge(this.#defaults, own));
    return new Contract(this, kind, { args, result }, defaults);
  }

  /** Define a task. `options` are its defaults, and may come before or after the handler. */
  task<A = unknown, R = unknown>(
    kind: string,
    handler: Handler<A, R>,
    options?: Options & RunOptions,
  ): Task<A, R>;
  task<A, R, Parsed>(
    kind: string,
    options: Options & NoChunk & { args: Schema<A, Parsed> },
    handler: Handler<Parsed, R>,
  ): Task<A, R, Parsed>;
  task<A = unknown, R = unknown>(
    kind: string,
    options: Options & NoChunk,
    handler: Handler<A, R>,
  ): Task<A, R>;
  task<A, Parsed, R = unknown>(
    kind: string,
    options: Options & ChunkOptions & { args: Schema<A, Parsed> },
    handler: ChunkHandler<Parsed, R>,
  ): Task<A, R, Parsed>;
  task<A = unknown, R = unknown>(
    kind: string,
    options: Options & ChunkOptions,
    handler: ChunkHandler<A, R>,
  ): Task<A, R>;
  /** Give a contract its handler. */
  task<A, R, Parsed, Returned, Actual extends Returned>(
    contract: Contract<A, R, Parsed, Returned>,
    handler: Handler<Parsed, Actual>,
    options?: RunOptions,
  ): Task<A, R, Parsed, Returned>;
  task<A, R, Parsed, Returned, Actual extends Returned>(
    contract: Contract<A, R, Parsed, Returned>,
    options: NoChunk,
    handler: Handler<Parsed, Actual>,
  ): Task<A, R, Parsed, Returned>;
  task<A, R, Parsed, Returned>(
    contract: Contract<A, R, Parsed, Returned>,
    options: ChunkOptions,
    handler: ChunkHandler<Parsed, Returned>,
  ): Task<A, R, Parsed, Returned>;
  task(subject: string | Contract, first: unknown, second?: unknown): unknown {
    const [handler, given] = typeof first === "function" ? [first, second] : [second, first];
    if (!(typeof subject === "string" || subject instanceof Contract) || !isHandler(handler)) {
      throw new TypeError(
        'a task needs a kind and a handler: app.task("greet", (args, ctx) => ...)',
      );
    }
    const options = (given ?? {}) as AnyOptions;
    const [, stored] = this.splitOptions(options);
    const [running] = this.splitOptions(merge(this.#defaults, options));
    if (typeof subject !== "string" && Object.keys(stored).length > 0) {
      const [name] = Object.keys(stored);
      throw new TypeError(
        `${name} goes in the contract of ${subject.kind}, where producers see it`,
      );
    }
    // The contract may be another app's, but what this task enqueues is this app's.
    const contract =
      typeof subject === "string"
        ? this.contract(subject, stored)
        : new Contract(this, subject.kind, subject.schemas, subject.defaults);
    const task = new Task(contract, handler, running);
    declare(this.tasks, "task", task.kind, task as never);
    return task;
  }

  /**
   * Declare a schedule. It is saved whenever a child that serves this app starts. Of several
   * databases, it fires in each, or only in the one that `database` names.
   */
  schedule(
    name: string,
    spec: string,
    job: NewJob,
    { database, ...timing }: Timing & { database?: string } = {},
  ): void {
    const spelt = spell(job);
    const options = { ...spelt.options, ...timing };
    declareStorable(this.#schedules, "schedule", {
      name,
      spec,
      ...(database === undefined ? {} : { database }),
      ...spelt,
      options,
    });
  }

  /** Declare that `task` gets a job for each message on `topic`. It is saved as a schedule is. */
  subscribe(name: string, topic: string, task: TaskRef, options?: Options): void {
    const subscription = { name, topic, ...spellRef(task, "subscribe", options) };
    declareStorable(this.#subscriptions, "subscription", subscription);
  }

  /** Install the schema, or bring it up to date. Several processes may do so at once. */
  migrate(options: MigrateOptions = {}): Promise<Migrated> {
    return migrate(this.schema, options);
  }

  /** @internal */
  declaration(): Declaration {
    return {
      app: this.name,
      schedules: [...this.#schedules.values()],
      subscriptions: [...this.#subscriptions.values()],
    };
  }

  /** @internal */
  queueNames(): string[] {
    return [
      ...new Set(Array.from(this.tasks.values(), (task) => task.defaults.queue ?? "default")),
    ].sort();
  }
}

function isHandler(value: unknown): value is Handler<unknown, unknown> {
  return typeof value === "function";
}

function declare<T>(declared: Map<string, T>, noun: string, name: string, value: T): void {
  if (declared.has(name))
    throw new Error(`there is already a ${noun} named ${JSON.stringify(name)}`);
  declared.set(name, value);
}

/** It is sent when a worker starts, and an error there would point at no line of the application. */
function declareStorable<T extends { name: string }>(
  declared: Map<string, object>,
  noun: string,
  value: T,
): void {
  stringify(value, `the ${noun} ${value.name}`);
  declare(declared, noun, value.name, value);
}
