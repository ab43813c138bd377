// What the queue takes and answers: SQL's names in camel case. SQL checks them.
import type { Duration } from "./errors.js";

export type State =
  "scheduled" | "blocked" | "ready" | "running" | "retrying" | "completed" | "cancelled" | "dead";

/** A job's or a batch's id. Drivers read a `bigint` column as any of these. */
export type Id = number | bigint | string;

/** How a job is enqueued. `null` gives an option its default. */
export interface Options {
  queue?: string | null;
  /** 1 (first) to 5; default 3. */
  priority?: number | null;
  runAt?: Date | string | null;
  delay?: Duration | null;
  expiresAt?: Date | string | null;
  maxAttempts?: number | null;
  /** Attempts for each step of a workflow, in place of `maxAttempts`. */
  stepAttempts?: number | null;
  backoff?: Duration | null;
  timeout?: Duration | null;
  uniqueKey?: string | null;
  onDuplicate?: "keep" | "replace" | null;
  uniqueWhile?: "live" | "waiting" | null;
  uniqueFor?: Duration | null;
  key?: string | null;
  keyLimit?: number | null;
  keyRate?: string | null;
  keyBurst?: number | null;
  /** The tokens that a start takes from each of its rate limits; default 1. */
  cost?: number | null;
  /** Gets a job, with a `Death` as its args, if this one ends `dead`. */
  onDead?: TaskRef | null;
  after?: readonly Id[] | null;
  onParentFailure?: "wait" | "run" | null;
  batch?: Id | null;
  meta?: Record<string, unknown> | null;
  notify?: boolean | null;
  /** On Citus, enqueues the job on the node that holds this value of the distribution column. */
  tenant?: string | number | bigint | null;
}

/** A job that is not enqueued yet. `task.job(...)` makes one. */
export interface NewJob {
  kind: string;
  args?: unknown;
  options?: Options;
}

export interface TypedJob<R = unknown> extends NewJob {
  /** Never set: it carries the type of the task's result. */
  readonly "~result"?: R;
}

/** A task whose jobs the queue itself enqueues: a task, a contract, or one defined elsewhere. */
export type TaskRef = { kind: string; queue?: string; options?: Options } | Described;

/** A task or a contract, whatever its args and its result. */
interface Described {
  readonly kind: string;
  readonly schemas: object;
  /** @internal */
  readonly defaults: Options;
}

/** The args of the job that `onDead` names. */
export interface Death {
  job: number;
  kind: string;
  queue: string;
  error: string | null;
}

/** A job on its way to the database. For `publish`, `kind` is the topic and `queue` is null. */
export interface OutgoingJob {
  readonly kind: string;
  readonly queue: string | null;
  readonly args: unknown;
  readonly meta: Record<string, unknown>;
}

/** May add to the job's `meta`, or throw to refuse the job. */
export type EnqueueHook = (job: OutgoingJob) => void;

export interface Enqueued {
  id: number;
  /** True if a `uniqueKey` matched a job that was already there. */
  duplicate: boolean;
}

/** How a schedule reads its times, and what it does about missed and overlapping runs. */
export interface Timing {
  timezone?: string;
  missed?: "once" | "skip" | "all";
  overlap?: "allow" | "skip";
  /** Spreads the starts of its jobs over this long. */
  jitter?: Duration;
}

/** A queue's limits, exact across all workers. `null` resets one. */
export interface QueueSettings {
  keyLimit?: number | null;
  maxRunning?: number | null;
  rate?: string | null;
  burst?: number | null;
  rateLimits?: readonly string[] | null;
  lowPriorityShare?: number | null;
  keyRate?: string | null;
  keyBurst?: number | null;
  stepAttempts?: number | null;
  onDead?: TaskRef | null;
}

/** Which jobs a listing or a bulk change is about. */
export interface Filter {
  queue?: string;
  kind?: string;
  key?: string;
  uniqueKey?: string;
  state?: State;
  batch?: Id;
  since?: Date | string;
  until?: Date | string;
  error?: string;
  search?: string;
  cause?: string;
  failed?: boolean;
  ids?: readonly Id[];
}

export interface Job {
  id: number;
  queue: string;
  kind: string;
  args: unknown;
  state: State;
  attempt: number;
  maxAttempts: number;
  priority: number;
  key: string | null;
  meta: Record<string, unknown> | null;
  batch: number | null;
  options: Record<string, unknown> | null;
  enqueuedAt: Date;
  runAt: Date | null;
  startedAt: Date | null;
  finishedAt: Date | null;
  error: string | null;
  result: unknown;
  progress: { fraction?: number; message?: string } | null;
  checkpoint: unknown;
  /** True if a page left out args, a result or a checkpoint of over 64 KiB. `job` has them. */
  abridged?: boolean;
}

/** Jobs, newest first. Pass `next` as `before` for the following page, until it is null. */
export interface Page {
  jobs: Job[];
  next: number | null;
}

export interface Attempt {
  attempt: number;
  outcome: string;
  startedAt: Date | null;
  endedAt: Date;
  retryAt: Date | null;
  /** The id of the worker that ran it. */
  worker?: string | null;
  error: string | null;
  result: unknown;
}

/** Why a job is not running: a fixed word, and a sentence with the ids, names and times. */
export interface Explanation {
  reason: string;
  detail: string;
}

export interface Parent {
  id: number;
  kind: string;
  state: State;
  result: unknown;
  error: string | null;
}

/** A child that a job started with `ctx.call` or `ctx.gather`, under that call's `name`. */
export interface CalledJob extends Parent {
  name: string;
}

/** `seq` counts a job's entries from 1. A newer schema may have other types. */
export type FeedEntry<Emitted = unknown> = { seq: number; at: Date } & (
  | { type: "emit"; value: Emitted }
  | { type: "log"; value: { level: string; message: string; fields?: Record<string, unknown> } }
  | { type: "output"; value: string }
  | { type: "omitted" | "truncated"; value: unknown }
);

export interface Subscription {
  name: string;
  topic: string;
  kind: string;
  queue: string;
  options: Record<string, unknown> | null;
  /** The app that declared it. */
  app: string | null;
}

export interface Batch {
  id: number;
  name: string | null;
  state: "open" | "running" | "completed" | "failed" | "cancelled";
  total: number;
  pending: number;
  completed: number;
  cancelled: number;
  dead: number;
  createdAt: Date;
  closedAt: Date | null;
  endedAt: Date | null;
  onSuccess: number | null;
  onEnd: number | null;
}

/** Settings that an older schema does not answer with. */
type Added = "keyRate" | "keyBurst" | "stepAttempts" | "onDead";

export interface Queue extends Required<Omit<QueueSettings, Added>> {
  queue: string;
  keyRate?: string | null;
  keyBurst?: number | null;
  stepAttempts?: number | null;
  onDead?: Record<string, unknown> | null;
  backedOffUntil?: Date | null;
  ready: number;
  running: number;
  scheduled: number;
  retrying: number;
  blocked: number;
  dead: number;
  oldestReadyAt: Date | null;
  workers: number;
  pausedAt: Date | null;
  pausedBy: string | null;
  pauseReason: string | null;
}

export interface Schedule extends Required<Omit<Timing, "jitter">> {
  name: string;
  spec: string;
  kind: string;
  args: unknown;
  queue: string;
  options: Record<string, unknown> | null;
  /** In seconds. */
  jitter?: number | null;
  /** The app that declared it. */
  app?: string | null;
  paused: boolean;
  nextAt: Date | null;
  lastAt: Date | null;
  lastJob: number | null;
  /** Why it could not enqueue, for as long as it cannot. */
  error?: string | null;
}

export interface DeadCause {
  cause: string;
  queue: string;
  kind: string;
  jobs: number;
  firstAt: Date;
  lastAt: Date;
  exampleId: number;
  exampleError: string | null;
}

/** How many jobs a bulk change matched, and how many of them it changed. */
export interface Changed {
  matched: number;
  changed: number;
}
