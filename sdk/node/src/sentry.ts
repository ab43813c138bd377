// Reports failed attempts to Sentry. The application hands in the SDK, so we depend on none.
import type { Context } from "./context.js";
import { Retry } from "./errors.js";
import type { Runner } from "./runner.js";

interface Scope {
  setTags(tags: Record<string, string | number>): unknown;
  clone(): this;
}

/** What is used of `@sentry/node`, or of an SDK that is built on it. */
interface Sentry<S> {
  getIsolationScope(): S;
  withIsolationScope<T>(scope: S | undefined, work: (scope: S) => T): T;
  captureException(error: unknown): unknown;
  flush(timeout?: number): PromiseLike<unknown>;
}

const FLUSH_MS = 2000;

/** Give each attempt a scope of its own, and report its failure with the job's tags. */
export function reportToSentry<S extends Scope>(app: Runner, sentry: Sentry<S>): void {
  const scopes = new WeakMap<Context, S>();
  const scopeOf = (ctx: Context): S => {
    const scope = scopes.get(ctx) ?? sentry.getIsolationScope().clone();
    scopes.set(ctx, scope);
    scope.setTags({
      "pgrondo.id": ctx.id,
      "pgrondo.kind": ctx.kind,
      "pgrondo.queue": ctx.queue,
      "pgrondo.attempt": ctx.attempt,
    });
    return scope;
  };
  app.middleware((ctx, next) => sentry.withIsolationScope(scopeOf(ctx), next));
  app.onError((error, ctx) => {
    // The task expected this one, until it is the job's death.
    if (error instanceof Retry && ctx && ctx.attempt < ctx.maxAttempts) return;
    sentry.withIsolationScope(ctx && scopeOf(ctx), () => sentry.captureException(error));
  });
  app.onStop(() => sentry.flush(FLUSH_MS));
}
