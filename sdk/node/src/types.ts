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
  backoff?: Duration | null;
  timeout?: Duration | null;
  uniqueKey?: string | null;
  onDuplicate?: "keep" | "replace" | null;
  uniqueWhile?: "live" | "waiting" | null;
  uniqueFor?: Duration | null;
  key?: string | null;
  keyLimit?: number | null;
  after?: readonly Id[] | null;
  onParentFailure?: "wait" | "run" | null;
  batch?: Id | null;
  meta?: Record<string, unknown> | null;
  notify?: boolean | null;
}

/** A job that is not enqueued yet. `task.job(...)` makes one. */
export interface NewJob<R = unknown> {
  kind: string;
  args?: unknown;
  options?: Options;
  /** Never set: it carries the type of the task's result. */
  readonly "~result"?: R;
}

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
}

/** A queue's limits, exact across all workers. `null` resets one. */
export interface QueueSettings {
  keyLimit?: number | null;
  maxRunning?: number | null;
  rate?: string | null;
  burst?: number | null;
  rateLimits?: readonly string[] | null;
  lowPriorityShare?: number | null;
}

/** Which jobs a listing or a bulk change is about. */
export interface Filter {
  queue?: string;
  kind?: string;
  key?: string;
  state?: State;
  batch?: Id;
  since?: Date | string;
  until?: Date | string;
  error?: string;
  search?: string;
  cause?: string;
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

export interface Queue extends Required<QueueSettings> {
  queue: string;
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

export interface Schedule extends Required<Timing> {
  name: string;
  spec: string;
  kind: string;
  args: unknown;
  queue: string;
  options: Record<string, unknown> | null;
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
