import { relative } from "node:path";
import { Client } from "./client.js";
import { spell } from "./enqueue.js";
import { Child } from "./serve.js";
import { type Handler, Task } from "./task.js";
import type { NewJob, Options, Timing } from "./types.js";

/** A set of tasks and schedules. It holds no connection. */
export class App extends Client {
  /** @internal */
  readonly tasks = new Map<string, Task<never>>();
  readonly #schedules = new Map<string, object>();
  readonly #onStop: (() => unknown)[] = [];

  /** `schema` defaults to `PGRONDO_SCHEMA`, else to `pgrondo`. */
  constructor(options: { schema?: string } = {}) {
    super(options.schema || process.env.PGRONDO_SCHEMA || "pgrondo");
  }

  /** Define a task. `options` are its defaults, and may come before or after the handler. */
  task<A = unknown, R = unknown>(
    kind: string,
    handler: Handler<A, R>,
    options?: Options,
  ): Task<A, R>;
  task<A = unknown, R = unknown>(
    kind: string,
    options: Options,
    handler: Handler<A, R>,
  ): Task<A, R>;
  task<A, R>(
    kind: string,
    first: Options | Handler<A, R>,
    second?: Options | Handler<A, R>,
  ): Task<A, R> {
    const [handler, options] = typeof first === "function" ? [first, second] : [second, first];
    if (typeof kind !== "string" || typeof handler !== "function") {
      throw new TypeError(
        'a task needs a kind and a handler: app.task("greet", (args, ctx) => ...)',
      );
    }
    if (this.tasks.has(kind))
      throw new Error(`there is already a task named ${JSON.stringify(kind)}`);
    const task = new Task(this.schema, kind, handler, (options ?? {}) as Options);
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

  /** Call `hook` when the child is retired, before the process exits. */
  onStop(hook: () => unknown): void {
    this.#onStop.unshift(hook);
  }

  /** Run jobs for `pgrondo run`, and exit when it retires this process. */
  async serve(): Promise<never> {
    const descriptor = process.env.PGRONDO_FD;
    if (descriptor === undefined) {
      process.stderr.write(this.#howToRun());
      process.exit(2);
    }
    // So that a subprocess does not take itself for a child of the supervisor.
    delete process.env.PGRONDO_FD;
    // Tasks that are defined further down the same file count too.
    await Promise.resolve();
    await new Child(Number(descriptor), this.tasks).serve([...this.#schedules.values()]);
    for (const hook of this.#onStop) await hook();
    // An open pool would keep the process alive. Output to a pipe may still be on its way.
    await Promise.all(
      [process.stdout, process.stderr].map((out) => new Promise((done) => out.write("", done))),
    );
    process.exit(0);
  }

  /** @internal */
  queueNames(): string[] {
    return [
      ...new Set(Array.from(this.tasks.values(), (task) => task.defaults.queue ?? "default")),
    ].sort();
  }

  #howToRun(): string {
    const queues = this.queueNames();
    const flags = queues.every((queue) => queue === "default")
      ? []
      : queues.map((queue) => `--queue=${queue}`);
    const file = relative(process.cwd(), process.argv[1] ?? "tasks.js");
    const words = [
      "pgrondo",
      "run",
      ...flags,
      "--",
      "node",
      ...process.execArgv,
      file,
      ...process.argv.slice(2),
    ];
    const quote = (word: string): string =>
      /^[\w@%+=:,./-]+$/.test(word) ? word : `'${word.replaceAll("'", "'\\''")}'`;
    return `This program gets its jobs from a supervisor. Start it with:\n\n    ${words.map(quote).join(" ")}\n`;
  }
}
