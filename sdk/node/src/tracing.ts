// Carries a trace from the enqueue to the task, when the application has set OpenTelemetry up.
//
// Its API is never imported: a bundle has no module to load, and a copy of our own could be of
// another version. Every copy of version 1 keeps what is registered, and finds the active span,
// under the two symbols below, so that copies can work together.
import type * as OpenTelemetry from "@opentelemetry/api";
import { Snooze, Suspended } from "./errors.js";
import { idOf, type JobFrame } from "./link.js";
import { isThenable } from "./values.js";

const REGISTRY = Symbol.for("opentelemetry.js.api.1");
const SPAN = Symbol.for("OpenTelemetry Context Key SPAN");
const CONSUMER: OpenTelemetry.SpanKind.CONSUMER = 4;
const ERROR: OpenTelemetry.SpanStatusCode.ERROR = 2;
const TRACEPARENT = /^[\da-f]{2}-(?!0{32})([\da-f]{32})-(?!0{16})([\da-f]{16})-([\da-f]{2})/i;

interface Registry {
  trace?: OpenTelemetry.TracerProvider;
  context?: OpenTelemetry.ContextManager;
}

let kept: { provider: OpenTelemetry.TracerProvider; tracer: OpenTelemetry.Tracer } | undefined;

function registered(): Registry | undefined {
  return (globalThis as { [REGISTRY]?: Registry })[REGISTRY];
}

/** The active span as `traceparent` and `tracestate`, if there is one. */
export function currentTrace(): Record<string, string> | undefined {
  const active = registered()?.context?.active().getValue(SPAN) as OpenTelemetry.Span | undefined;
  const span = active?.spanContext();
  if (span === undefined) return undefined;
  const flags = span.traceFlags.toString(16).padStart(2, "0");
  const traceparent = `00-${span.traceId}-${span.spanId}-${flags}`;
  if (!TRACEPARENT.test(traceparent)) return undefined;
  const tracestate = span.traceState?.serialize();
  return { traceparent, ...(tracestate && { tracestate }) };
}

/** Runs one attempt in a consumer span, under the span that enqueued the job. */
export function traced(job: JobFrame, work: () => unknown): unknown {
  const { trace, context } = registered() ?? {};
  if (trace === undefined && context === undefined) return work();
  const [, traceId, spanId, flags] = TRACEPARENT.exec(String(job.meta?.traceparent)) ?? [];
  if (!traceId || !spanId || !flags) return work();
  const state = job.meta?.tracestate;
  const parent = contextOf(new Map()).setValue(
    SPAN,
    remoteSpan({
      traceId,
      spanId,
      traceFlags: parseInt(flags, 16),
      traceState: typeof state === "string" ? traceState(state.split(",")) : undefined,
      isRemote: true,
    }),
  );
  // With no provider nothing is recorded here, but the jobs that this one enqueues keep the trace.
  if (trace === undefined) return context?.with(parent, work);
  const attributes = {
    "messaging.system": "pgrondo",
    "messaging.operation.type": "process",
    "messaging.destination.name": job.queue,
    "messaging.message.id": String(idOf(job)),
  };
  const options = { kind: CONSUMER, attributes };
  return tracer(trace).startActiveSpan(`process ${job.kind}`, options, parent, (span) => {
    const returned = (result: unknown): unknown => (span.end(), result);
    const threw = (error: unknown): never => {
      if (!(error instanceof Snooze || error instanceof Suspended)) {
        if (error instanceof Error) span.recordException(error);
        span.setStatus({ code: ERROR });
      }
      span.end();
      throw error;
    };
    // A task that returns no promise costs none here either.
    let result: unknown;
    try {
      result = work();
    } catch (error) {
      threw(error);
    }
    return isThenable(result) ? Promise.resolve(result).then(returned, threw) : returned(result);
  });
}

function tracer(provider: OpenTelemetry.TracerProvider): OpenTelemetry.Tracer {
  if (kept?.provider !== provider) kept = { provider, tracer: provider.getTracer("pgrondo") };
  return kept.tracer;
}

function contextOf(values: Map<symbol, unknown>): OpenTelemetry.Context {
  return {
    getValue: (key) => values.get(key),
    setValue: (key, value) => contextOf(new Map(values).set(key, value)),
    deleteValue: (key) => contextOf(new Map(values).set(key, undefined)),
  };
}

/** The span of another process, which can be named and records nothing. */
function remoteSpan(spanContext: OpenTelemetry.SpanContext): OpenTelemetry.Span {
  const ignore = (): OpenTelemetry.Span => span;
  const span: OpenTelemetry.Span = {
    spanContext: () => spanContext,
    isRecording: () => false,
    setAttribute: ignore,
    setAttributes: ignore,
    addEvent: ignore,
    addLink: ignore,
    addLinks: ignore,
    setStatus: ignore,
    updateName: ignore,
    recordException: ignore,
    end: ignore,
  };
  return span;
}

/** It goes into HTTP headers, so only the 32 members that W3C Trace Context allows are kept. */
function traceState(given: string[]): OpenTelemetry.TraceState {
  const members = given
    .map((member) => member.trim())
    .filter((member) => /^[a-z\d][a-z\d_*/@-]{0,255}=[ -+\--<>-~]{1,256}$/.test(member))
    .slice(0, 32);
  const without = (key: string): string[] => members.filter((each) => !each.startsWith(`${key}=`));
  return {
    get: (key) => members.find((each) => each.startsWith(`${key}=`))?.slice(key.length + 1),
    set: (key, value) => traceState([`${key}=${value}`, ...without(key)]),
    unset: (key) => traceState(without(key)),
    serialize: () => members.join(),
  };
}
