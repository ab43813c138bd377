// What a run is given: its job, and someone to answer its requests.

export interface JobFrame {
  id: number;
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

/** Whoever answers a task's requests: the supervisor, a database connection, or a test helper. */
export interface Link {
  /** `fields` is a JSON object. */
  ask(type: string, id: number, fields: string): Promise<unknown>;
  tell(type: string, id: number, fields: string): void;
  /** Takes in frames that have arrived, without the event loop. */
  poll?(): void;
}

export type StopReason = "cancel" | "timeout" | "shutdown" | "lost";
