// One attempt at a job: what it was given, and how its end is put in the protocol's words.
import { inspect } from "node:util";
import { Cancelled, Fatal, Retry, Snooze } from "./errors.js";
import { clean, stringify } from "./values.js";

export interface JobFrame {
  id: number;
  kind: string;
  queue: string;
  attempt: number;
  max_attempts: number;
  key?: string | null;
  batch?: number | null;
  meta?: Record<string, unknown> | null;
  /** The latest start, on the protocol's clock. */
  start_by?: number | null;
  /** The stored steps by name, if the supervisor knows them. */
  steps?: Record<string, unknown> | null;
  args: unknown;
}

/** Whoever answers a task's requests: the supervisor, or a test helper. */
export interface Link {
  /** `fields` is a JSON object. */
  ask(type: string, id: number, fields: string): Promise<unknown>;
  tell(type: string, id: number, fields: string): void;
  /** Takes in frames that have arrived, without the event loop. */
  poll?(): void;
}

/** Null in a bundle, where the application's frames share our file. */
const OWN_FOLDER =
  typeof __filename === "string" && __filename.endsWith("/dist/run.js") ? `${__dirname}/` : null;

export type StopReason = "cancel" | "timeout" | "shutdown" | "lost";

export function isThenable(value: unknown): value is PromiseLike<unknown> {
  return typeof (value as PromiseLike<unknown> | null)?.then === "function";
}

export class Run {
  stopReason: StopReason | null = null;
  /** Set by a sleep or a wait. It is the outcome even if the task catches what unwinds it. */
  suspension: { type: string; signal?: string; delay: unknown } | null = null;
  #abort: AbortController | null = null;

  constructor(readonly job: JobFrame) {}

  /** Made on demand, since it costs more than a no-op job. */
  get signal(): AbortSignal {
    if (this.#abort === null) {
      this.#abort = new AbortController();
      if (this.stopReason !== null) this.stop(this.stopReason);
    }
    return this.#abort.signal;
  }

  stop(reason: StopReason): void {
    this.stopReason ??= reason;
    this.#abort?.abort(new Cancelled(this.stopReason));
  }

  returned(result: unknown): string {
    if (this.suspension !== null) return this.#line(this.suspension);
    const head = `{"type":"completed","id":${this.job.id}`;
    if (result === undefined || result === null) return `${head}}\n`;
    try {
      return `${head},"result":${stringify(result, "the result")}}\n`;
    } catch (error) {
      return this.#line({ type: "failed", error: clean((error as Error).message) });
    }
  }

  threw(error: unknown): string {
    if (this.stopReason !== null) return this.#line({ type: "stopped", error: describe(error) });
    if (this.suspension !== null) return this.#line(this.suspension);
    if (error instanceof Snooze) return this.#line({ type: "snoozed", delay: error.delay });
    const [fatal, delay] = [
      error instanceof Fatal || undefined,
      error instanceof Retry ? error.delay : undefined,
    ];
    return this.#line({ type: "failed", error: describe(error), fatal, delay });
  }

  #line({ type, ...rest }: { type: string } & Record<string, unknown>): string {
    try {
      return `${stringify({ type, id: this.job.id, ...rest }, "the outcome")}\n`;
    } catch (error) {
      return this.#line({ type: "failed", error: describe(error) });
    }
  }
}

/** The stack, with causes and properties such as `code`, and without the SDK's own frames. */
function describe(error: unknown): string {
  let text: string;
  try {
    text = typeof error === "string" ? error : inspect(error, { depth: 4 });
  } catch {
    text = "the task threw a value that cannot be shown";
  }
  const ours = (line: string): boolean =>
    /^\s+at .*[^{]$/.test(line) && OWN_FOLDER !== null && line.includes(OWN_FOLDER);
  return clean(
    text
      .slice(0, 64_000)
      .split("\n")
      .filter((line) => !ours(line))
      .join("\n"),
  );
}
