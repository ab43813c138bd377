import { start } from "./attempt.js";
import type { Context } from "./context.js";
import { Contract } from "./contract.js";
import { Fatal } from "./errors.js";
import type { Running } from "./hooks.js";
import type { Link } from "./link.js";
import type { Run } from "./run.js";
import { check, type Schema } from "./schema.js";
import type { Options } from "./types.js";

export type Handler<A, R> = (args: A, ctx: Context) => R | PromiseLike<R>;

/** A contract with the function that runs its jobs. `App.task` makes one. */
export class Task<A = unknown, R = unknown, Parsed = A, Returned = R> extends Contract<
  A,
  R,
  Parsed,
  Returned
> {
  readonly handler: Handler<Parsed, Returned>;
  /** @internal */
  readonly running: Running;
  /** @internal */
  readonly parseArgs: ((args: unknown) => unknown) | undefined;

  /** @internal */
  constructor(
    contract: Contract<A, R, Parsed, Returned>,
    handler: Handler<Parsed, Returned>,
    running: Running,
  ) {
    const { client, kind, schemas, defaults } = contract;
    super(client, kind, schemas, defaults);
    this.handler = handler;
    this.parseArgs = schemas.args && parser(schemas.args, `the args of ${kind}`);
    const parseResult = schemas.result && parser(schemas.result, `the result of ${kind}`);
    this.running = { ...running, parseResult };
  }

  override options(options: Options): Task<A, R, Parsed, Returned> {
    return new Task(super.options(options), this.handler, this.running);
  }

  /** @internal Calls the handler for one attempt, inside its trace if it has one. */
  start(attempt: Run, link: Link): unknown {
    return start(this, attempt, link);
  }
}

/** Another attempt would bring the same args, or repeat the effects for the same result. */
function parser(schema: Schema<unknown, unknown>, what: string): (value: unknown) => unknown {
  return (value) => check(schema, value, what, (error) => new Fatal(error.message));
}
