export { App, type AppOptions } from "./app.js";
export type { ChunkJob } from "./chunk.js";
export type { CallOptions, Context, Received } from "./context.js";
export type { Contract, Schemas } from "./contract.js";
export { currentJob, jobFields } from "./current.js";
export {
  CallFailed,
  Cancelled,
  ChildFailed,
  type Duration,
  Fatal,
  JobFailed,
  Retry,
  Snooze,
  Suspended,
  WaitTimeout,
} from "./errors.js";
export type { ErrorHook, Middleware, RunOptions } from "./hooks.js";
export type { HandlerOptions, HttpHandler } from "./http.js";
export type { Jsonified } from "./json.js";
export type { StopReason } from "./link.js";
export type { Migrated, MigrateOptions } from "./migrate.js";
export { type Schema, SchemaError, type SchemaIssue } from "./schema.js";
export { reportToSentry } from "./sentry.js";
export type { Statement } from "./statement.js";
export type { Target } from "./targets.js";
export type { Handler, Task } from "./task.js";
export type * from "./types.js";
export { Decimal } from "./values.js";
export type { WaitAllOptions, WaitOptions, WatchOptions } from "./wait.js";
export type { Worker, WorkOptions } from "./work.js";
