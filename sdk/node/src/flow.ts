// The steps and waits of one run, several of which may be open at once under `Promise.all` or
// `Promise.race`. Four rules make that ordinary code safe:
//
// 1. The run does not end while a step is under way, so no step is abandoned and repeated.
// 2. Those that are open together end one at a time, in the order in which they first did.
// 3. A wait that is not over is parked. It throws `Suspended` only once nothing else can go on.
// 4. The job then waits for all that is parked, and runs again when any of it is ready.
import * as timers from "node:timers";
import * as v8 from "node:v8";
import { origins } from "./current.js";
import { CallFailed, Suspended } from "./errors.js";
import type { Link } from "./link.js";
import { Order, type Stored } from "./order.js";
import type { Run, Suspension } from "./run.js";

// Kept from the start, since a library of fake timers may replace them later.
const { clearTimeout, setImmediate, setTimeout } = timers;
const { nextTick } = process;

/** How long rule 3 waits for steps. It needs a bound, as a step may itself await a parked wait. */
const HOLD_MS = 10_000;

/** The database parks a job on this many signals and calls each. The rest are found by looking again. */
const MOST_NAMES = 1000;
const LOOK_AGAIN_SECONDS = 60;

/** What would end a wait. `delay` is in seconds. */
export interface Until {
  signals?: readonly string[];
  call?: string;
  delay?: number | null | undefined;
}

/** An `error` is as final as a value: every later run gets it too. */
export type Answer<T> = { value: T; byTime?: boolean } | { error: unknown } | { until: Until };

/** Among those that are ready for the first time: work, then news, and last the mere clock. */
const [STEP, EVENT, TIME] = [0, 1, 2];

interface Open {
  key: string;
  precedence: number;
  /** Counts in the order of beginning. */
  number: number;
  /** How many had ended when it began. If more have since, it may have lost a race. */
  endedBefore: number;
  promise: Promise<unknown>;
  resolve(value: unknown): void;
  reject(error: unknown): void;
}

interface Ready {
  open: Open;
  value?: unknown;
  failure?: { error: unknown };
  /** True for a failure that every later run will meet too. */
  final?: boolean;
}

interface Parked {
  until: Until;
  since: number;
  askAgain(): void;
}

export class Flow {
  readonly #open = new Set<Open>();
  /** The next to end is last, unless `#unsorted`. */
  readonly #ready: Ready[] = [];
  readonly #parked = new Map<Open, Parked>();
  /** Waits that have thrown `Suspended`. */
  readonly #thrown: Parked[] = [];
  readonly #order: Order;
  #unsorted = false;
  #asking = 0;
  #working = 0;
  #openSteps = 0;
  #begunCount = 0;
  #endedCount = 0;
  /** Whether a wait has ended before another step or wait, and whether a step has before a step. */
  #raced = { wait: false, step: false };
  #turnDue = false;
  #timer: NodeJS.Timeout | undefined;
  #holdUntil: number | undefined;
  #stepsOutlastedHold = false;
  #stepIsSuspended = false;
  #handlerEnded = false;
  #onQuiet: (() => void) | undefined;

  constructor(
    private readonly run: Run,
    link: Link,
  ) {
    this.#order = new Order(run.job, link);
  }

  /** `work` does the step and stores its result. */
  step<T>(name: string, look: () => Promise<Stored>, work: () => Promise<T>): Promise<T> {
    const open = this.#begin(`step ${name}`, STEP);
    const result = this.#step(look, work);
    if (open === null) return result;
    result.then(
      (value) => this.#settle({ open, value }),
      (error: unknown) => this.#settle({ open, failure: { error } }),
    );
    return open.promise as Promise<T>;
  }

  async #step<T>(look: () => Promise<Stored>, work: () => Promise<T>): Promise<T> {
    const { run } = this;
    this.#working++;
    try {
      const stored = await this.#ask(look);
      if (stored.found) return stored.result as T;
      if (this.#raced.wait) await this.#order.save();
      if (run.stopReason !== null || run.failure !== null) run.signal.throwIfAborted();
      const result = await origins.run({ ...origins.getStore(), run, inStep: true }, work);
      // The handler was unwound before it could see this result, which may let it go on.
      if (this.#stepsOutlastedHold) run.suspension = { type: "snoozed", delay: 0 };
      return result;
    } catch (error) {
      if (this.#stepsOutlastedHold && !(error instanceof Suspended)) run.failure ??= { error };
      throw error;
    } finally {
      this.#working--;
      this.#changed();
    }
  }

  wait<T>(key: string, look: () => Promise<Answer<T>>): Promise<T> {
    const open = this.#begin(key, EVENT);
    const ask = (): Promise<Answer<T>> =>
      this.#ask(this.#raced.wait ? () => this.#order.save().then(look) : look);
    if (open === null) {
      // The step around this wait cannot end before it, so there is nothing to hold it for.
      return ask().then((answer) => {
        if ("value" in answer) return answer.value;
        if ("error" in answer) throw answer.error;
        this.#thrown.push({ until: answer.until, since: performance.now(), askAgain() {} });
        this.#stepIsSuspended = true;
        this.#suspend();
        throw suspended();
      });
    }
    const askAgain = (): void => {
      this.#parked.delete(open);
      ask().then(
        (answer) => {
          if ("error" in answer) return this.#settle({ open, failure: answer, final: true });
          if ("value" in answer) {
            if (answer.byTime) open.precedence = TIME;
            return this.#settle({ open, value: answer.value });
          }
          this.#parked.set(open, { until: answer.until, since: performance.now(), askAgain });
          this.#takeTurnSoon();
        },
        (error: unknown) => this.#settle({ open, failure: { error } }),
      );
    };
    askAgain();
    return open.promise as Promise<T>;
  }

  /** Whether a wait for this signal is still there, though something else has ended before it. */
  hasOvertakenWait(signal: string): boolean {
    const overtaken = [...this.#parked]
      .filter(([open]) => open.endedBefore < this.#endedCount)
      .map(([, parked]) => parked);
    return [...overtaken, ...this.#thrown].some(({ until }) => until.signals?.includes(signal));
  }

  /** Call it when the handler has ended. It resolves once the outcome may be sent. */
  async end(failure?: { error: unknown }): Promise<void> {
    this.#handlerEnded = true;
    if (this.#asking + this.#working > 0) await new Promise<void>((done) => (this.#onQuiet = done));
    clearTimeout(this.#timer);
    const { run } = this;
    // A wait that seemed to have lost a race was awaited after all.
    if (failure?.error instanceof Suspended && this.#thrown.length > 0) this.#suspend();
    if (this.#open.size > 0) this.#takeTurnSoon();
    const runsAgain = failure !== undefined || run.suspension !== null || run.failure !== null;
    if (!runsAgain || !(this.#raced.wait || this.#raced.step)) return;
    await this.#order.save().catch((error: unknown) => {
      if (failure === undefined || run.suspension !== null) run.failure ??= { error };
    });
  }

  /** Throws if the job is suspended. A step that is under way may still finish its work. */
  checkNotSuspended(): void {
    if (this.run.suspension === null) return;
    if (this.#stepIsSuspended || !this.#inStep()) throw suspended();
  }

  #inStep(): boolean {
    const origin = origins.getStore();
    return this.#working > 0 && origin?.inStep === true && origin.run === this.run;
  }

  /** Null within a step, whose own result stands for all that happens in it. */
  #begin(key: string, precedence: number): Open | null {
    if (this.#inStep() && !this.#stepIsSuspended) return null;
    if (this.run.suspension !== null) throw suspended();
    if (this.#handlerEnded || this.run.ended) {
      throw new CallFailed(`the task has ended, so its ${key} cannot begin: await it`, "stale");
    }
    const open = {
      key,
      precedence,
      number: this.#begunCount++,
      endedBefore: this.#endedCount,
    } as Open;
    open.promise = new Promise((resolve, reject) => Object.assign(open, { resolve, reject }));
    this.#open.add(open);
    if (precedence === STEP) this.#openSteps++;
    return open;
  }

  async #ask<T>(look: () => Promise<T>): Promise<T> {
    this.#asking++;
    try {
      return await look();
    } finally {
      this.#asking--;
      this.#changed();
    }
  }

  #changed(): void {
    if (this.#ready.length + this.#parked.size > 0 || this.#onQuiet) this.#takeTurnSoon();
  }

  #settle(ready: Ready): void {
    this.#ready.push(ready);
    if (this.#open.size === 1 && !this.#turnDue) return this.#endNext();
    this.#unsorted = true;
    this.#takeTurnSoon();
  }

  /** By then the handler has reacted to all that has ended, and has begun what follows from it. */
  #takeTurnSoon(): void {
    if (this.#turnDue) return;
    this.#turnDue = true;
    setImmediate(() => {
      this.#turnDue = false;
      this.#takeTurn();
    });
  }

  #takeTurn(): void {
    if (this.#asking > 0) return;
    if (this.#working === 0) this.#onQuiet?.();
    if (this.#ready.length === 0) return this.#holdOrThrow();
    if (this.#open.size > 1 && !this.#order.loaded) {
      return void this.#ask(() => this.#order.load()).catch((error: unknown) => {
        this.#order.loaded = true;
        this.run.charge(error);
        for (const ready of this.#ready) ready.failure = { error };
      });
    }
    this.#endNext();
    this.#takeTurnSoon();
  }

  #endNext(): void {
    if (this.#unsorted) {
      const place = ({ key }: Open): number => this.#order.place(key);
      this.#ready.sort(
        ({ open: a }, { open: b }) =>
          place(b) - place(a) || b.precedence - a.precedence || b.number - a.number,
      );
      this.#unsorted = false;
    }
    const next = this.#ready.pop();
    if (next === undefined) return;
    const { open, value, failure, final } = next;
    this.#open.delete(open);
    this.#endedCount++;
    if (open.precedence === STEP) this.#openSteps--;
    if (failure && !final) return open.reject(failure.error);
    // A step comes before a wait by precedence alone, so that order is not worth a write.
    if (this.#open.size > 0 && this.#order.note(open.key)) {
      if (open.precedence !== STEP) this.#raced.wait = true;
      else if (this.#openSteps > 0) this.#raced.step = true;
    }
    if (failure) open.reject(failure.error);
    else open.resolve(value);
  }

  #holdOrThrow(): void {
    clearTimeout(this.#timer);
    const now = performance.now();
    if (this.#parked.size === 0 || this.#working === 0) this.#holdUntil = undefined;
    if (this.#parked.size === 0) return;
    if (this.#working > 0 && !this.#handlerEnded) {
      let next = (this.#holdUntil ??= now + HOLD_MS);
      for (const { until, since, askAgain } of this.#parked.values()) {
        const due = since + (until.delay ?? Infinity) * 1000;
        if (due <= now) return askAgain();
        next = Math.min(next, due);
      }
      if (now < this.#holdUntil) {
        this.#timer = setTimeout(() => this.#takeTurnSoon(), next - now);
        return;
      }
    }
    this.#throwParked();
  }

  #throwParked(): void {
    const waits = [...this.#parked.keys()];
    this.#thrown.push(...this.#parked.values());
    this.#parked.clear();
    for (const open of waits) {
      this.#open.delete(open);
      open.promise.catch(() => {});
      open.reject(suspended());
    }
    if (this.#handlerEnded) return;
    const unwound = (): void => {
      this.#stepsOutlastedHold ||= this.#working > 0;
      this.#suspend();
    };
    if (waits.some((open) => open.endedBefore === this.#endedCount)) return unwound();
    // Each of these may be the loser of a race, which the handler has left behind and which must not
    // hold the job. Or the handler awaits it, and may swallow the error, as `Promise.allSettled`
    // does. In that case it now resumes, and cannot go on or end without making a promise.
    const stopWatching = v8.promiseHooks.onInit(() => {
      if (this.run.suspension === null) unwound();
    });
    queueMicrotask(() => nextTick(stopWatching as () => void));
  }

  #suspend(): void {
    if (this.#stepsOutlastedHold && this.run.suspension !== null) return;
    this.run.suspension = suspensionFor([...this.#thrown, ...this.#parked.values()]);
  }
}

function suspended(): Suspended {
  return new Suspended("the job goes on later: let this error pass");
}

function suspensionFor(parked: Parked[]): Suspension {
  const now = performance.now();
  const signals = [...new Set(parked.flatMap(({ until }) => until.signals ?? []))];
  const calls = parked.flatMap(({ until }) => until.call ?? []);
  // Waking a little late is harmless, and waking early costs a run.
  const left = ({ until, since }: Parked): number =>
    Math.max(0, (until.delay ?? Infinity) - Math.floor((now - since) / 1000));
  const latest =
    Math.max(signals.length, calls.length) > MOST_NAMES ? LOOK_AGAIN_SECONDS : Infinity;
  const soonest = parked.reduce((least, each) => Math.min(least, left(each)), latest);
  const delay = soonest === Infinity ? null : soonest;
  if (calls.length > 0 || signals.length > 1) {
    return {
      type: "waiting",
      signals: signals.slice(0, MOST_NAMES),
      calls: calls.slice(0, MOST_NAMES),
      delay,
    };
  }
  return signals[0] === undefined
    ? { type: "snoozed", delay }
    : { type: "waiting", signal: signals[0], delay };
}
