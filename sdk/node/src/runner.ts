// The part of an app that runs its tasks.
import { Client } from "./client.js";
import {
  checkRunning,
  type ChunkOptions,
  type ErrorHook,
  type Hooks,
  type Middleware,
  type Runnable,
  type Running,
} from "./hooks.js";
import { type HandlerOptions, type HttpHandler, httpHandler } from "./http.js";
import type { Declaration, Offer } from "./serve.js";
import { watchStrays } from "./strays.js";
import { serveSupervisor, takeSupervisor } from "./supervised.js";
import { serveAlone, work, type Worker, type WorkOptions } from "./work.js";

export type { Declaration };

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
    const { retryOn, retryDelay, chunk, chunkWait, ...stored } = options;
    const running = {
      hooks: this.#hooks,
      producer: this.producer,
      retryOn,
      retryDelay,
      chunk,
      chunkWait,
    };
    checkRunning(running);
    return [running, stored as O];
  }

  /** Run `middleware` around every attempt. The first to be added is the outermost. */
  middleware(middleware: Middleware): void {
    this.#hooks.middleware.push(middleware);
  }

  /** Call `hook` for every failed attempt and every stray error. The outcome waits for it. */
  onError(hook: ErrorHook): void {
    this.#hooks.onError.push(hook);
  }

  /** Call `hook` when this process has stopped running jobs. The last to be added is called first. */
  onStop(hook: () => unknown): void {
    this.#onStop.unshift(hook);
  }

  /**
   * Run jobs until this process is told to stop, and then exit. Under `pgrondo run` it is a child
   * of that supervisor. Otherwise it works as `work` does, with these options, until Ctrl-C or SIGTERM.
   */
  async serve(options: WorkOptions = {}): Promise<never> {
    const supervisor = takeSupervisor();
    watchStrays(this.#hooks);
    // Tasks that are defined further down the same file count too.
    await Promise.resolve();
    const code = supervisor
      ? await serveSupervisor(supervisor, this.#offer())
      : await serveAlone(this.#offer(), options);
    await this.#stopped();
    // An open pool would keep the process alive. Output to a pipe may still be on its way.
    await Promise.all(
      [process.stdout, process.stderr].map((out) => new Promise((done) => out.write("", done))),
    );
    process.exit(code);
  }

  /** Run jobs in this process, beside whatever else it does, until the worker is stopped. */
  async work(options: WorkOptions = {}): Promise<Worker> {
    watchStrays();
    return work(this.#offer(), options, () => this.#stopped());
  }

  /** Runs the jobs that a pool with a `url` posts: for a route of a fetch-style server, or of node:http. */
  handler(options: HandlerOptions): HttpHandler {
    const handler = httpHandler(this.tasks, options);
    watchStrays();
    return handler;
  }

  async #stopped(): Promise<void> {
    for (const hook of this.#onStop) await hook();
  }

  #offer(): Offer {
    const { schema, tasks } = this;
    return { schema, tasks, queues: this.queueNames(), declaration: this.declaration() };
  }
}
