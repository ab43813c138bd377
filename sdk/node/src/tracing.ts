// Carries a trace from the enqueue to the task, when OpenTelemetry's API is installed.
import { createRequire } from "node:module";
import { join } from "node:path";
import type * as OpenTelemetry from "@opentelemetry/api";
import { Snooze, Suspended } from "./errors.js";
import { isThenable, type JobFrame } from "./run.js";

const TRACEPARENT = /^[\da-f]{2}-([\da-f]{32})-([\da-f]{16})-([\da-f]{2})/;
let loaded: typeof OpenTelemetry | null | undefined;
let kept: { provider: OpenTelemetry.TracerProvider; tracer: OpenTelemetry.Tracer } | undefined;

function api(): typeof OpenTelemetry | null {
  if (loaded !== undefined) return loaded;
  loaded = null;
  // A linked or bundled copy of this package cannot see the application's modules from here.
  for (const from of [process.argv[1], join(process.cwd(), "index.js"), globalFilename()]) {
    try {
      return (loaded = createRequire(from ?? "")("@opentelemetry/api") as typeof OpenTelemetry);
    } catch {
      continue;
    }
  }
  return loaded;
}

/** Loads the API now, or the first job would spend its timeout on that. */
export function loadTracing(): void {
  api();
}

function globalFilename(): string | undefined {
  return typeof __filename === "string" ? __filename : undefined;
}

/** The active span as `traceparent` and `tracestate`, if there is one. */
export function currentTrace(): Record<string, string> | undefined {
  const otel = api();
  const span = otel?.trace.getSpanContext(otel.context.active());
  if (!span || !otel?.trace.isSpanContextValid(span)) return undefined;
  const flags = span.traceFlags.toString(16).padStart(2, "0");
  const tracestate = span.traceState?.serialize();
  return {
    traceparent: `00-${span.traceId}-${span.spanId}-${flags}`,
    ...(tracestate && { tracestate }),
  };
}

/** Runs one attempt in a consumer span, under the span that enqueued the job. */
export function traced(job: JobFrame, work: () => unknown): unknown {
  const otel = api();
  if (!otel) return work();
  const [, traceId, spanId, flags] = TRACEPARENT.exec(String(job.meta?.traceparent)) ?? [];
  if (!traceId || !spanId || !flags) return work();
  const state = job.meta?.tracestate;
  const parent = otel.trace.setSpanContext(otel.ROOT_CONTEXT, {
    traceId,
    spanId,
    traceFlags: parseInt(flags, 16),
    traceState: typeof state === "string" ? otel.createTraceState(state) : undefined,
    isRemote: true,
  });
  const attributes = {
    "messaging.system": "pgrondo",
    "messaging.operation.type": "process",
    "messaging.destination.name": job.queue,
    "messaging.message.id": String(job.id),
  };
  const options = { kind: otel.SpanKind.CONSUMER, attributes };
  return tracer(otel).startActiveSpan(`process ${job.kind}`, options, parent, (span) => {
    const returned = (result: unknown): unknown => (span.end(), result);
    const threw = (error: unknown): never => {
      if (!(error instanceof Snooze || error instanceof Suspended)) {
        if (error instanceof Error) span.recordException(error);
        span.setStatus({ code: otel.SpanStatusCode.ERROR });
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

/** The provider changes when the application registers its own. */
function tracer(otel: typeof OpenTelemetry): OpenTelemetry.Tracer {
  const provider = otel.trace.getTracerProvider();
  if (kept?.provider !== provider) kept = { provider, tracer: provider.getTracer("pgrondo") };
  return kept.tracer;
}
