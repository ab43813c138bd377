// The part of an app that runs its tasks.
import { relative } from "node:path";
import { Client } from "./client.js";
import type { ChunkOptions, ErrorHook, Hooks, Middleware, Runnable, Running } from "./hooks.js";
import { Child } from "./serve.js";

/** @internal What the hello declares, in SQL's words. */
export interface Declaration {
  app?: string | undefined;
  schedules: object[];
  subscriptions?: object[];
}

export abstract class Runner extends Client {
  /** @internal */
  abstract readonly tasks: ReadonlyMap<string, Runnable>;
  readonly #hooks: Hooks = { middleware: [], onError: [] };
  readonly #onStop: (() => unknown)[] = [];

  /** @internal */
  abstract declaration(): Declaration;
  /** @internal */
  abstract queueNames(): string[];

  /** @internal Parts a task's options into the worker's and those that are stored with a job. */
  protected splitOptions<O extends object>(options: O & Partial<ChunkOptions>): [Running, O] {
    const { retryOn, chunk, chunkWait, ...stored } = options;
    return [{ hooks: this.#hooks, retryOn, chunk, chunkWait }, stored as O];
  }

  /** Run `middleware` around every attempt. The first to be added is the outermost. */
  middleware(middleware: Middleware): void {
    this.#hooks.middleware.push(middleware);
  }

  /** Call `hook` for every failed attempt and every stray error. The outcome waits for it. */
  onError(hook: ErrorHook): void {
    this.#hooks.onError.push(hook);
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
    await new Child(Number(descriptor), this.tasks).serve(this.declaration());
    for (const hook of this.#onStop) await hook();
    // An open pool would keep the process alive. Output to a pipe may still be on its way.
    await Promise.all(
      [process.stdout, process.stderr].map((out) => new Promise((done) => out.write("", done))),
    );
    process.exit(0);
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
