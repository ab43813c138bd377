// Runs jobs in the application's own process. It starts the binary, which holds the leases, and is
// that supervisor's only child.
import { type ChildProcess, spawn } from "node:child_process";
import type { Socket } from "node:net";
import { setTimeout as pause } from "node:timers/promises";
import { findBinary } from "./binary.js";
import { Channel } from "./channel.js";
import type { Duration } from "./errors.js";
import { Child, type Offer } from "./serve.js";
import { seconds } from "./values.js";

const RESTART_AFTER_MS = 1000;

export interface WorkOptions {
  /** Default: those of the app's tasks. */
  queues?: readonly string[];
  /** How many jobs run at once. Default: 1. */
  concurrency?: number;
  /** Default: `DATABASE_URL`, else the running `pgrondo dev`. */
  databaseUrl?: string;
  /** For the jobs that have no timeout of their own. */
  timeout?: Duration;
  /** How long a stop waits for running jobs before it interrupts them. */
  grace?: Duration;
  /** Stop once no job runs or could start now. */
  untilEmpty?: boolean;
  /** More flags of `pgrondo run`, such as `--lease=1m`. */
  flags?: readonly string[];
}

/** @internal */
export const WORK_OPTIONS: (keyof WorkOptions)[] = [
  "queues",
  "concurrency",
  "databaseUrl",
  "timeout",
  "grace",
  "untilEmpty",
  "flags",
];

export interface Worker extends AsyncDisposable {
  /** Take no more jobs, give those that run the grace, and resolve as `stopped` does. */
  stop(): Promise<void>;
  /** Resolves once the worker has stopped. It rejects if `untilEmpty` could not be carried out. */
  readonly stopped: Promise<void>;
}

function flagsOf(offer: Offer, options: WorkOptions): string[] {
  const { queues = offer.queues, concurrency, timeout, grace, untilEmpty, flags = [] } = options;
  if (!Array.isArray(queues)) throw new TypeError("queues takes an array of names");
  const duration = (flag: string, value: Duration | undefined): string[] =>
    value === undefined ? [] : [`${flag}=${Math.ceil(seconds(value) * 1000)}ms`];
  return [
    ...queues.map((queue) => `--queue=${queue}`),
    ...(concurrency === undefined ? [] : [`--concurrency=${concurrency}`]),
    ...duration("--timeout", timeout),
    ...duration("--grace", grace),
    ...(untilEmpty ? ["--until-empty"] : []),
    ...flags,
  ];
}

/** One life of the binary. */
class Attachment {
  /** False if the binary ended before its welcome, having written the cause to stderr. */
  readonly welcomed: Promise<boolean>;
  /** Resolves when the binary has ended its side of the socket. */
  readonly ended: Promise<void>;
  /** Null for an exit with 0, and otherwise what went wrong. It waits for the jobs' code to end. */
  readonly exited: Promise<string | null>;
  /** Resolves after `ended`, once no job's code runs any more. */
  readonly closed: Promise<void>;
  readonly #binary: ChildProcess;
  readonly #channel: Channel;
  #child: Child | undefined;
  #isRetired = false;

  constructor(offer: Offer, options: WorkOptions) {
    const env: NodeJS.ProcessEnv = { ...process.env, PGRONDO_SCHEMA: offer.schema };
    if (options.databaseUrl !== undefined) env.DATABASE_URL = options.databaseUrl;
    // In a session of its own, Ctrl-C does not reach it, and the application decides when it stops.
    const binary = spawn(findBinary(), ["run", "--attach=3", ...flagsOf(offer, options)], {
      env,
      detached: true,
      stdio: ["ignore", "ignore", "inherit", "pipe"],
    });
    this.#binary = binary;
    this.exited = new Promise((resolve) => {
      binary.on("error", (error) => resolve(`could not be started: ${error.message}`));
      binary.on("exit", (code, signal) =>
        resolve(code === 0 ? null : `ended with ${signal ?? `status ${code}`}`),
      );
    });
    // Closing our end tells the binary that no job's code runs, so it must not follow theirs.
    const socket = Object.assign(binary.stdio[3] as Socket, { allowHalfOpen: true });
    const channel = (this.#channel = new Channel(() => socket, false));
    let welcomed: (welcomed: boolean) => void;
    this.welcomed = new Promise((resolve) => (welcomed = resolve));
    let closed: () => void;
    this.closed = new Promise((resolve) => (closed = resolve));
    this.ended = new Promise((ended) => {
      channel.listener = {
        receive: (frames) => {
          const [first] = frames;
          if (first?.type !== "welcome") return this.#child?.receive(frames);
          this.#child = new Child(channel, offer, first.jobs_per_child);
          this.#child.hello({ starts: true });
          if (this.#isRetired) this.retire();
          welcomed(true);
        },
        drained: () => this.#child?.wake(),
        ended: () => {
          const closeIfIdle = (): void => {
            if (!this.isIdle) return;
            socket.destroy();
            closed();
          };
          this.#child?.interrupt();
          if (this.#child) this.#child.onFinish = closeIfIdle;
          closeIfIdle();
          welcomed(false);
          ended();
        },
      };
    });
  }

  get isIdle(): boolean {
    return this.#child?.isIdle ?? true;
  }

  retire(): void {
    this.#isRetired = true;
    if (this.#child) this.#channel.send('{"type":"retire"}\n');
  }

  /** Lets the process exit, though a job ignores its stop. The binary holds that job until then. */
  letGo(): void {
    this.#binary.unref();
    this.#channel.socket.unref();
  }
}

/** @internal Resolves once the binary has accepted the options, with the database there or not. */
export async function work(
  offer: Offer,
  options: WorkOptions,
  afterwards: () => Promise<void>,
): Promise<Worker> {
  let attachment = new Attachment(offer, options);
  if (!(await attachment.welcomed)) {
    throw new Error(`pgrondo run ${(await attachment.exited) ?? "ended at once"}: see stderr`);
  }
  const stopping = new AbortController();
  const { signal } = stopping;
  const endsByItself = flagsOf(offer, options).includes("--until-empty");

  const keepAttached = async (): Promise<void> => {
    for (;;) {
      await attachment.ended;
      // A new binary could be given a job that the old one lost, and whose code still runs here.
      if (!signal.aborted) await unlessAborted(attachment.closed, signal);
      if (!attachment.isIdle) return attachment.letGo();
      const problem = await attachment.exited;
      if (signal.aborted || (endsByItself && problem === null)) return;
      if (endsByItself) throw new Error(`pgrondo run ${problem}: see stderr`);
      console.error(`pgrondo: the worker's binary ${problem ?? "ended"}, and is started again`);
      await pause(RESTART_AFTER_MS, undefined, { signal }).catch(() => {});
      if (signal.aborted) return;
      attachment = new Attachment(offer, options);
    }
  };

  const stopped = keepAttached().finally(afterwards);
  const stop = (): Promise<void> => {
    stopping.abort();
    attachment.retire();
    return stopped;
  };
  return { stop, stopped, [Symbol.asyncDispose]: stop };
}

function unlessAborted(work: Promise<void>, signal: AbortSignal): Promise<void> {
  return new Promise((resolve) => {
    const done = (): void => (signal.removeEventListener("abort", done), resolve());
    signal.addEventListener("abort", done);
    void work.then(done);
  });
}

/** @internal Works until the first Ctrl-C or SIGTERM, and gives the exit code. A second exits at once. */
export async function serveAlone(offer: Offer, options: WorkOptions): Promise<number> {
  const starting = work(offer, options, async () => {});
  let isStopping = false;
  for (const [name, code] of [
    ["SIGINT", 130],
    ["SIGTERM", 143],
  ] as const) {
    process.on(name, () => {
      if (isStopping) process.exit(code);
      isStopping = true;
      starting.then((worker) => worker.stop()).catch(() => {});
    });
  }
  try {
    await (
      await starting
    ).stopped;
    return 0;
  } catch (error) {
    console.error(`pgrondo: ${(error as Error).message}`);
    return 1;
  }
}
