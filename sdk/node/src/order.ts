// The order in which a job's concurrent steps and waits ended, kept in steps of its own. A later
// run may find several of them ready at once, and `Promise.race` must then pick as it did before.
import type { JobFrame, Link } from "./link.js";
import { stringify } from "./values.js";

export interface Stored {
  found: boolean;
  result?: unknown;
}

const PREFIX = "pgrondo:order:";

export class Order {
  loaded = false;
  readonly #places = new Map<string, number>();
  #unsaved: string[] = [];
  #parts = 0;
  #saving: Promise<unknown> = Promise.resolve();

  constructor(
    private readonly job: JobFrame,
    private readonly link: Link,
  ) {}

  async load(): Promise<void> {
    const { id, steps } = this.job;
    for (; ; this.#parts++) {
      const name = PREFIX + (this.#parts + 1);
      const keys = steps
        ? steps[name]
        : ((await this.link.ask("load_step", id, JSON.stringify({ name }))) as Stored).result;
      if (!Array.isArray(keys)) break;
      for (const key of keys) this.#places.set(String(key), this.#places.size);
    }
    this.loaded = true;
  }

  /** What has not ended before comes after all that has. */
  place(key: string): number {
    return this.#places.get(key) ?? Number.MAX_SAFE_INTEGER;
  }

  /** False if an earlier run has noted it. */
  note(key: string): boolean {
    if (this.#places.has(key)) return false;
    this.#places.set(key, this.#places.size);
    this.#unsaved.push(key);
    return true;
  }

  /** Once a part has failed to be saved, this always rejects: nothing may build on it. */
  save(): Promise<unknown> {
    if (this.#unsaved.length === 0) return this.#saving;
    const part = { name: PREFIX + ++this.#parts, result: this.#unsaved };
    this.#unsaved = [];
    const fields = stringify(part, "the order of steps");
    return (this.#saving = this.#saving.then(() =>
      this.link.ask("save_step", this.job.id, fields),
    ));
  }
}
