import { warnOfOptions } from "./arguments.js";

/** Seconds, or a text such as `"250ms"` or `"1h30m"`. */
export type Duration = number | string;

/** Throw it in a task to end the job as `dead`, with no further attempt. */
export class Fatal extends Error {
  override name = "Fatal";
}

/** Throw it in a task to fail the attempt and choose the delay before the next. */
export class Retry extends Error {
  override name = "Retry";
  readonly delay: Duration;

  constructor(message: string, options: { delay: Duration; cause?: unknown }) {
    super(message, options);
    warnOfOptions(options, "Retry", ["delay", "cause"]);
    this.delay = options.delay;
  }
}

/** Throw it in a task to run the job again after `delay`, at no cost in attempts. */
export class Snooze extends Error {
  override name = "Snooze";
  /** If set, no other job of this job's key, or of its queue, starts before then either. */
  readonly scope: "key" | "queue" | undefined;

  constructor(
    readonly delay: Duration,
    options: { scope?: "key" | "queue"; cause?: unknown } = {},
  ) {
    super(`snoozed for ${delay}`, options);
    warnOfOptions(options, "Snooze", ["scope", "cause"]);
    const { scope } = options;
    if (scope !== undefined && scope !== "key" && scope !== "queue") {
      throw new TypeError(`a snooze's scope is "key" or "queue", not ${JSON.stringify(scope)}`);
    }
    this.scope = scope;
  }
}

/** Unwinds a task that sleeps or waits, so that it holds no slot. Rethrow it. */
export class Suspended extends Error {
  override name = "Suspended";
}

/** The reason of a task's `signal`, once the task has been asked to stop. */
export class Cancelled extends Error {
  override name = "Cancelled";
}

/** A call through a task's context failed. */
export class CallFailed extends Error {
  override name = "CallFailed";

  constructor(
    message: string,
    readonly code: "stale" | "invalid" | "unavailable",
  ) {
    super(message);
  }
}

/** @internal The database will never take this result or these children, however often it is asked. */
export class Refused extends CallFailed {}

/** The awaited job ended `dead` or `cancelled`. */
export class JobFailed extends Error {
  override name = "JobFailed";

  constructor(
    readonly id: number,
    readonly state: "dead" | "cancelled",
    readonly error: string | null,
  ) {
    super(`job ${id} ended ${state}${error ? `: ${error}` : ""}`);
  }
}

/** A job that this one called ended `dead` or `cancelled`. */
export class ChildFailed extends JobFailed {
  override name = "ChildFailed";

  constructor(
    id: number,
    readonly kind: string,
    state: "dead" | "cancelled",
    error: string | null,
  ) {
    super(id, state, error);
    const cause = error && tellingLine(error);
    this.message = `child ${kind} ended ${state}${cause ? `: ${cause}` : ""} (job ${id})`;
  }
}

/** In a Python traceback it comes after the frames, and details may come after it. */
function tellingLine(error: string): string | undefined {
  const lines = error.trim().split("\n");
  if (!error.includes("Traceback (most recent call last)")) return lines[0];
  const lastFrame = lines.findLastIndex((line) => line.startsWith("  File "));
  return (
    lines.find((line, n) => lastFrame >= 0 && n > lastFrame && /^\S/.test(line)) ?? lines.at(-1)
  );
}

/** @internal Work was done and its result cannot be stored. Another attempt would only repeat it. */
export class Unstorable extends TypeError {}

/** The awaited job did not end in time. It is not cancelled. */
export class WaitTimeout extends Error {
  override name = "WaitTimeout";
}
