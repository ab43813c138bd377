import { spell } from "./enqueue.js";
import type { ChunkHandler, ChunkOptions, RunOptions } from "./hooks.js";
import { type Declaration, Runner } from "./runner.js";
import { type Handler, Task } from "./task.js";
import type { NewJob, Options, Timing } from "./types.js";

/** A set of tasks and schedules. It holds no connection. */
export class App extends Runner {
  /** @internal */
  readonly tasks = new Map<string, Task<never>>();
  readonly #schedules = new Map<string, object>();

  /** `schema` defaults to `PGRONDO_SCHEMA`, else to `pgrondo`. */
  constructor(options: { schema?: string } = {}) {
    super(options.schema || process.env.PGRONDO_SCHEMA || "pgrondo");
  }

  /** Define a task. `options` are its defaults, and may come before or after the handler. */
  task<A = unknown, R = unknown>(
    kind: string,
    handler: Handler<A, R>,
    options?: Options & RunOptions,
  ): Task<A, R>;
  task<A = unknown, R = unknown>(
    kind: string,
    options: Options & RunOptions & { chunk?: undefined },
    handler: Handler<A, R>,
  ): Task<A, R>;
  task<A = unknown, R = unknown>(
    kind: string,
    options: Options & ChunkOptions,
    handler: ChunkHandler<A, R>,
  ): Task<A, R>;
  task<A, R>(
    kind: string,
    first: Options | Handler<A, R>,
    second?: Options | Handler<A, R> | ChunkHandler<A, R>,
  ): Task<A, R> {
    const [handler, options] = typeof first === "function" ? [first, second] : [second, first];
    if (typeof kind !== "string" || typeof handler !== "function") {
      throw new TypeError(
        'a task needs a kind and a handler: app.task("greet", (args, ctx) => ...)',
      );
    }
    if (this.tasks.has(kind))
      throw new Error(`there is already a task named ${JSON.stringify(kind)}`);
    const [running, defaults] = this.splitOptions((options ?? {}) as Options);
    const task = new Task(this.schema, kind, handler as Handler<A, R>, defaults, running);
    this.tasks.set(kind, task as Task<never>);
    return task;
  }

  /** Declare a schedule. It is saved whenever a child that serves this app starts. */
  schedule(name: string, spec: string, job: NewJob, timing: Timing = {}): void {
    if (this.#schedules.has(name))
      throw new Error(`there is already a schedule named ${JSON.stringify(name)}`);
    const spelt = spell(job);
    this.#schedules.set(name, { name, spec, ...spelt, options: { ...spelt.options, ...timing } });
  }

  /** @internal */
  declaration(): Declaration {
    return { schedules: [...this.#schedules.values()] };
  }

  /** @internal */
  queueNames(): string[] {
    return [
      ...new Set(Array.from(this.tasks.values(), (task) => task.defaults.queue ?? "default")),
    ].sort();
  }
}
