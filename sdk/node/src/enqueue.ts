// Builds the statements that enqueue jobs.
import { checkName, listOf } from "./arguments.js";
import { rows, Statement } from "./statement.js";
import { currentTrace } from "./tracing.js";
import type { Enqueued, EnqueueHook, Id, NewJob, Options, TaskRef } from "./types.js";
import { snakeCase, stringify } from "./values.js";

export const ONE = "pgrondo.enqueue($1, $2::jsonb, $3, $4::jsonb)";
export const MANY =
  "pgrondo.enqueue_many($1, ARRAY(SELECT jsonb_array_elements($2::jsonb)), $3, $4::jsonb)";
export const MIXED = rows("SELECT * FROM pgrondo.enqueue_jobs($1::jsonb)");
export const FOR_TENANTS = rows("SELECT * FROM pgrondo.citus_enqueue_jobs($1::jsonb)");
export const PUBLISH = "pgrondo.publish($1, $2::jsonb, $3::jsonb)";

/** A job as SQL takes it. */
export interface Spelt {
  kind: string;
  args: unknown;
  queue: string;
  options: Record<string, unknown>;
}

/** An option that is given takes the place of its rival among the defaults. */
const RIVALS = [
  ["delay", "runAt"],
  ["runAt", "delay"],
  ["maxAttempts", "stepAttempts"],
  ["stepAttempts", "maxAttempts"],
] as const;

export function merge<O extends Options>(base: O, over: Options = {}): O {
  const merged: O = {
    ...base,
    ...Object.fromEntries(Object.entries(over).filter(([, v]) => v !== undefined)),
  };
  for (const [given, rival] of RIVALS) {
    if (over[given] != null && over[rival] === undefined) Reflect.deleteProperty(merged, rival);
  }
  if (base.meta && over.meta) merged.meta = { ...base.meta, ...over.meta };
  return merged;
}

/** `pg` reads a `bigint` column as a string, and SQL wants ids as numbers. */
export function asNumber(id: Id): unknown {
  return typeof id === "string" && /^\d+$/.test(id) ? BigInt(id) : id;
}

export function spell(job: NewJob): Spelt {
  // A task has a kind too, and would pass for a job with no args and none of its defaults.
  if (typeof job?.kind !== "string" || typeof job.options === "function") {
    throw new TypeError("this is not a job: make one with task.job(args)");
  }
  const { queue, ...options } = job.options ?? {};
  const named = snakeCase(options);
  if (Array.isArray(options.after)) named.after = options.after.map(asNumber);
  if (options.batch != null) named.batch = asNumber(options.batch);
  // Only Citus's enqueue knows this option, so the others must not see even a null.
  if (options.tenant === null) delete named.tenant;
  if (options.onDead != null) named.on_dead = spellOnDead(options.onDead);
  return {
    kind: job.kind,
    args: job.args === undefined ? {} : job.args,
    queue: queue ?? "default",
    options: named,
  };
}

/** A task whose jobs SQL enqueues later, with args of its own making. */
export function spellRef(task: TaskRef, what: string, over?: Options): Omit<Spelt, "args"> {
  if (typeof task?.kind !== "string" || "args" in task) {
    throw new TypeError(
      `${what} takes a task, a contract or { kind, queue, options }, and no args`,
    );
  }
  const own = "defaults" in task ? task.defaults : merge(task.options ?? {}, { queue: task.queue });
  const { kind, queue, options } = spell({ kind: task.kind, options: merge(own, over) });
  return { kind, queue, options };
}

/** What a unique key is scoped to. A bare kind has no defaults, here as in an enqueue. */
export function uniqueScope(
  task: string | TaskRef,
  queue: string | undefined,
  what: string,
): { kind: string; queue: string } {
  return spellRef(typeof task === "string" ? { kind: task } : task, what, { queue });
}

/** A job for a death must never wait or fail to be made, so SQL allows it none of these. */
const NOT_ON_DEAD =
  /^(unique_\w+|on_duplicate|on_dead|run_at|expires_at|after|on_parent_failure|batch|notify)$/;

export function spellOnDead(task: TaskRef): object {
  const isTask = "defaults" in Object(task);
  const { kind, queue, options } = spellRef(task, "onDead", isTask ? { onDead: null } : {});
  // A task's defaults are meant for its ordinary jobs, so they are left out and not refused.
  const allowed = Object.entries(options).filter(([name]) => !(isTask && NOT_ON_DEAD.test(name)));
  return { kind, queue, options: allowed.length > 0 ? Object.fromEntries(allowed) : undefined };
}

function params({ kind, args, queue, options }: Spelt): unknown[] {
  return [kind, stringify(args, `the args of ${kind}`), queue, stringify(options, "the options")];
}

/** Only a JSON array of jobs can take a tenant, or report duplicates. */
function needsArray({ options }: Spelt): boolean {
  return options.unique_key != null || options.tenant != null;
}

function callFor(jobs: Spelt[]): string {
  return jobs.some((job) => job.options.tenant != null) ? FOR_TENANTS : MIXED;
}

function fresh(id: number): Enqueued {
  return { id, duplicate: false };
}

/** Every job that an app enqueues now passes here, and gets its trace and what the hooks add. */
export class Producer {
  readonly hooks: EnqueueHook[] = [];

  constructor(private readonly schema: string) {}

  spell(jobs: Iterable<NewJob>): Spelt[] {
    const trace = currentTrace();
    return listOf(jobs, "the jobs").map((job) => this.#stamp(spell(job), trace));
  }

  one(job: NewJob): Statement<Enqueued> {
    const spelt = this.#stamp(spell(job), currentTrace());
    if (!needsArray(spelt)) return new Statement(this.schema, ONE, params(spelt), fresh);
    const text = stringify([spelt], `the args or options of ${job.kind}`);
    return new Statement(this.schema, callFor([spelt]), [text], ([found]: [Enqueued]) => found);
  }

  many(kind: string, args: unknown[], options: Options): Statement<Enqueued[]> {
    const all = args.map((each) => (each === undefined ? {} : each));
    // With no hook to see each job, one spelling serves them all.
    let shared = this.hooks.length === 0 ? this.spell([{ kind, options }])[0] : undefined;
    if (shared === undefined || needsArray(shared)) {
      const jobs = this.spell(all.map((each) => ({ kind, args: each, options })));
      shared = alike(jobs);
      if (shared === undefined) return this.#mixed(jobs);
    }
    const values = params({ ...shared, args: all });
    return new Statement(this.schema, MANY, values, (ids: number[]) => ids.map(fresh));
  }

  mixed(jobs: Iterable<NewJob>): Statement<Enqueued[]> {
    return this.#mixed(this.spell(jobs));
  }

  publish(topic: string, payload: unknown, given: Options): Statement<number[]> {
    checkName(topic, 'app.publish(db, "topic", payload)');
    if (given.queue != null)
      throw new TypeError("publish takes no queue: each subscription has one");
    const spelt = spell({ kind: topic, args: payload, options: given });
    const { args, options } = this.#stamp(spelt, currentTrace(), null);
    const values = [
      topic,
      stringify(args, `the payload of ${topic}`),
      stringify(options, "the options"),
    ];
    return new Statement(this.schema, PUBLISH, values, (ids: number[]) => ids);
  }

  #mixed(jobs: Spelt[]): Statement<Enqueued[]> {
    const text = stringify(jobs, "the args or options of a job");
    return new Statement(this.schema, callFor(jobs), [text], (found: Enqueued[]) => found);
  }

  #stamp(job: Spelt, trace: object | undefined, queue: string | null = job.queue): Spelt {
    if (trace === undefined && this.hooks.length === 0) return job;
    const given = job.options.meta as Options["meta"];
    // SQL refuses any other meta, and says why.
    if (given != null && (typeof given !== "object" || Array.isArray(given))) return job;
    const meta = given?.traceparent === undefined ? { ...given, ...trace } : { ...given };
    const outgoing = Object.freeze({ kind: job.kind, queue, args: job.args, meta });
    for (const hook of this.hooks) {
      if ((hook(outgoing) as unknown) instanceof Promise) {
        throw new TypeError("an enqueue hook must not be async: the job would not wait for it");
      }
    }
    if (Object.values(meta).some((value) => value !== undefined)) job.options.meta = meta;
    return job;
  }
}

/** The first job, if the hooks gave all of them one meta, so that the quicker call will do. */
function alike(jobs: Spelt[]): Spelt | undefined {
  const [first] = jobs;
  if (first === undefined || needsArray(first)) return undefined;
  const metaOf = (job: Spelt): string => stringify(job.options.meta, "the options");
  const meta = metaOf(first);
  return jobs.every((job) => metaOf(job) === meta) ? first : undefined;
}
