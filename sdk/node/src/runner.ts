// The part of an app that runs its tasks.
import { checkFunction, checkOptions } from "./arguments.js";
import { Client } from "./client.js";
import { describe } from "./describe.js";
import {
  checkRunning,
  type ChunkOptions,
  type ErrorHook,
  type Hooks,
  type Middleware,
  type Runnable,
  type Running,
} from "./hooks.js";
import { type HandlerOptions, httpHandler, type HttpHandler } from "./http.js";
import type { Declaration, Offer } from "./serve.js";
import { watchStrays } from "./strays.js";
import { serveSupervisor, takeSupervisor } from "./supervised.js";
import { serveAlone, work, WORK_OPTIONS, type Worker, type WorkOptions } from "./work.js";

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
    checkFunction(middleware, "app.middleware((ctx, next) => ...)");
    this.#hooks.middleware.push(middleware);
  }

  /** Call `hook` for every failed attempt and every stray error. The outcome waits for it. */
  onError(hook: ErrorHook): void {
    checkFunction(hook, "app.onError((error, ctx) => ...)");
    this.#hooks.onError.push(hook);
  }

  /** Call `hook` when this process has stopped running jobs. The last to be added is called first. */
  onStop(hook: () => unknown): void {
    checkFunction(hook, "app.onStop(() => ...)");
    this.#onStop.unshift(hook);
  }

  /**
   * Run jobs until this process is told to stop, and then exit. Under `pgrondo run` it is a child
   * of that supervisor. Otherwise it works as `work` does, with these options, until Ctrl-C or SIGTERM.
   */
  async serve(options: WorkOptions = {}): Promise<never> {
    checkOptions(options, "serve", WORK_OPTIONS);
    const supervisor = takeSupervisor();
    watchStrays(this.#hooks);
    // Tasks that are defined further down the same file count too.
    await Promise.resolve();
    const code = supervisor
      ? await serveSupervisor(supervisor, this.#offer())
      : await serveAlone(this.#offer(), options);
    const failures = await this.#callStopHooks();
    for (const error of failures) console.error(`pgrondo: a stop hook threw ${describe(error)}`);
    // An open pool would keep the process alive. Output to a pipe may still be on its way.
    await Promise.all(
      [process.stdout, process.stderr].map((out) => new Promise((done) => out.write("", done))),
    );
    process.exit(failures.length > 0 ? 1 : code);
  }

  /** Run jobs in this process, beside whatever else it does, until the worker is stopped. */
  async work(options: WorkOptions = {}): Promise<Worker> {
    checkOptions(options, "work", WORK_OPTIONS);
    watchStrays();
    return work(this.#offer(), options, async () => {
      const failures = await this.#callStopHooks();
      if (failures.length > 1) throw new AggregateError(failures, "several stop hooks threw");
      if (failures.length > 0) throw failures[0];
    });
  }

  /** Runs the jobs that a pool with a `url` posts: for a route of a fetch-style server, or of node:http. */
  handler(options: HandlerOptions): HttpHandler {
    const handler = httpHandler(this.tasks, options);
    watchStrays();
    return handler;
  }

  /** Gives what they threw. A pool that fails to close must not keep a log from being flushed. */
  async #callStopHooks(): Promise<unknown[]> {
    const failures = [];
    for (const hook of this.#onStop) {
      try {
        await hook();
      } catch (error) {
        failures.push(error);
      }
    }
    return failures;
  }

  #offer(): Offer {
    const { schema, tasks } = this;
    return { schema, tasks, queues: this.queueNames(), declaration: this.declaration() };
  }
}
