// What a run is given: its job, and someone to answer its requests.

export interface JobFrame {
  /** What frames call the job. That is an alias if another database's job has its id. */
  id: number;
  /** Its true id, beside an alias. */
  job_id?: number | null;
  kind: string;
  queue: string;
  database?: string | null;
  attempt: number;
  max_attempts: number;
  key?: string | null;
  batch?: number | null;
  timeout?: number | null;
  meta?: Record<string, unknown> | null;
  /** The latest start, on the protocol's clock. */
  start_by?: number | null;
  /** The stored steps by name, if the supervisor knows them. */
  steps?: Record<string, unknown> | null;
  args: unknown;
}

/** The id that a user knows the job by. */
export function idOf(job: JobFrame): number {
  return job.job_id ?? job.id;
}

/** Whoever answers a task's requests: the supervisor, a database connection, or a test helper. */
export interface Link {
  /** `fields` is a JSON object. */
  ask(type: string, id: number, fields: string): Promise<unknown>;
  tell(type: string, id: number, fields: string): void;
  /** Takes in frames that have arrived, without the event loop. */
  poll?(): void;
}

export type StopReason = "cancel" | "timeout" | "shutdown" | "lost";
