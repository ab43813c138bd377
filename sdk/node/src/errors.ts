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
    this.delay = options.delay;
  }
}

/** Throw it in a task to run the job again after `delay`, at no cost in attempts. */
export class Snooze extends Error {
  override name = "Snooze";

  constructor(readonly delay: Duration) {
    super(`snoozed for ${delay}`);
  }
}

/** Unwinds a task that sleeps or waits for a signal, so that it holds no slot. Rethrow it. */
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

/** The awaited job did not end in time. It is not cancelled. */
export class WaitTimeout extends Error {
  override name = "WaitTimeout";
}
