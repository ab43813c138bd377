// Builds the statements that enqueue jobs.
import { rows, Statement } from "./statement.js";
import { currentTrace } from "./tracing.js";
import type { Enqueued, Id, NewJob, Options } from "./types.js";
import { snakeCase, stringify } from "./values.js";

export const ONE = "pgrondo.enqueue($1, $2::jsonb, $3, $4::jsonb)";
export const MANY =
  "pgrondo.enqueue_many($1, ARRAY(SELECT jsonb_array_elements($2::jsonb)), $3, $4::jsonb)";
export const MIXED = rows("SELECT * FROM pgrondo.enqueue_jobs($1::jsonb)");

/** A job as SQL takes it. */
export interface Spelt {
  kind: string;
  args: unknown;
  queue: string;
  options: Record<string, unknown>;
}

export function merge(base: Options, over: Options = {}): Options {
  const merged: Options = {
    ...base,
    ...Object.fromEntries(Object.entries(over).filter(([, v]) => v !== undefined)),
  };
  if (over.delay != null && over.runAt === undefined) delete merged.runAt;
  if (over.runAt != null && over.delay === undefined) delete merged.delay;
  if (base.meta && over.meta) merged.meta = { ...base.meta, ...over.meta };
  return merged;
}

/** `pg` reads a `bigint` column as a string, and SQL wants ids as numbers. */
export function asNumber(id: Id): unknown {
  return typeof id === "string" && /^\d+$/.test(id) ? BigInt(id) : id;
}

export function spell(job: NewJob, trace?: Record<string, string>): Spelt {
  const { queue, ...options } = job.options ?? {};
  const named = snakeCase(options);
  if (trace && options.meta?.traceparent === undefined) named.meta = { ...options.meta, ...trace };
  if (Array.isArray(options.after)) named.after = options.after.map(asNumber);
  if (options.batch != null) named.batch = asNumber(options.batch);
  return {
    kind: job.kind,
    args: job.args === undefined ? {} : job.args,
    queue: queue ?? "default",
    options: named,
  };
}

function params({ kind, args, queue, options }: Spelt): unknown[] {
  return [kind, stringify(args, `the args of ${kind}`), queue, stringify(options, "the options")];
}

function fresh(id: number): Enqueued {
  return { id, duplicate: false };
}

export function one(schema: string, job: NewJob): Statement<Enqueued> {
  const spelt = spell(job, currentTrace());
  if (spelt.options.unique_key == null) return new Statement(schema, ONE, params(spelt), fresh);
  // Only enqueue_jobs reports duplicates.
  const text = stringify([spelt], `the args or options of ${job.kind}`);
  return new Statement(schema, MIXED, [text], ([found]: [Enqueued]) => found);
}

export function many(
  schema: string,
  kind: string,
  args: unknown[],
  options: Options,
): Statement<Enqueued[]> {
  const spelt = spell(
    { kind, args: args.map((each) => (each === undefined ? {} : each)), options },
    currentTrace(),
  );
  if (spelt.options.unique_key == null) {
    return new Statement(schema, MANY, params(spelt), (ids: number[]) => ids.map(fresh));
  }
  return mixed(
    schema,
    args.map((each) => ({ kind, args: each, options })),
  );
}

export function mixed(schema: string, jobs: Iterable<NewJob>): Statement<Enqueued[]> {
  const trace = currentTrace();
  const text = stringify(
    Array.from(jobs, (job) => spell(job, trace)),
    "the args or options of a job",
  );
  return new Statement(schema, MIXED, [text], (found: Enqueued[]) => found);
}
