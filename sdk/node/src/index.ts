export { App } from "./app.js";
export type { Context } from "./context.js";
export {
  CallFailed,
  Cancelled,
  type Duration,
  Fatal,
  JobFailed,
  Retry,
  Snooze,
  Suspended,
  WaitTimeout,
} from "./errors.js";
export type { ErrorHook, Middleware, RetryPolicy, RunOptions } from "./hooks.js";
export type { Jsonified } from "./json.js";
export type { StopReason } from "./run.js";
export type { Statement, Target } from "./statement.js";
export type { Handler, Task } from "./task.js";
export type * from "./types.js";
export { Decimal } from "./values.js";
export type { WaitOptions } from "./wait.js";
