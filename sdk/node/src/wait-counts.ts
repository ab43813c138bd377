// A wait for a signal is known by its number among the run's waits for that name. A later run skips
// a stored step and the waits inside it, so their numbers are stored beside that step.
import { createHash } from "node:crypto";
import { origins } from "./current.js";
import type { JobFrame, Link } from "./link.js";
import type { Stored } from "./order.js";

const LONGEST_NAME = 1000;

function nameFor(step: string): string {
  const name = `pgrondo:waits:${step}`;
  if (Buffer.byteLength(name) <= LONGEST_NAME) return name;
  return `pgrondo:waits#${createHash("sha256").update(step).digest("hex")}`;
}

export class WaitCounts {
  readonly #counts = new Map<string, number>();

  constructor(
    private readonly job: JobFrame,
    private readonly link: Link,
  ) {}

  /** The number of a wait that begins now. */
  next(key: string): number {
    return this.#reach(key, (this.#counts.get(key) ?? 0) + 1);
  }

  /** Does a step's work. The numbers are stored first, so that no run finds the step without them. */
  async during<R>(step: string, work: () => R | PromiseLike<R>): Promise<R> {
    const own = new Map<string, number>();
    const origin = origins.getStore();
    if (origin) origin.waitCounts = [...(origin.waitCounts ?? []), own];
    const result = await work();
    if (own.size > 0) {
      const fields = JSON.stringify({ name: nameFor(step), result: [...own] });
      await this.link.ask("save_step", this.job.id, fields);
    }
    return result;
  }

  /** Goes on from where a stored step had counted to. */
  async skip(step: string): Promise<void> {
    const [{ id, steps }, name] = [this.job, nameFor(step)];
    const stored = steps
      ? steps[name]
      : ((await this.link.ask("load_step", id, JSON.stringify({ name }))) as Stored).result;
    for (const [key, nth] of (stored ?? []) as [string, number][]) this.#reach(key, nth);
  }

  #reach(key: string, nth: number): number {
    for (const counts of [this.#counts, ...(origins.getStore()?.waitCounts ?? [])]) {
      counts.set(key, Math.max(nth, counts.get(key) ?? 0));
    }
    return nth;
  }
}
