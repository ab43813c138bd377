// Carries a trace from the enqueue to the task, when OpenTelemetry's API is installed.
import { createRequire } from "node:module";
import { join } from "node:path";
import type * as OpenTelemetry from "@opentelemetry/api";
import { Snooze, Suspended } from "./errors.js";
import type { JobFrame } from "./run.js";

const TRACEPARENT = /^[\da-f]{2}-([\da-f]{32})-([\da-f]{16})-([\da-f]{2})/;
let loaded: typeof OpenTelemetry | null | undefined;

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
  const [, traceId, spanId, flags] = TRACEPARENT.exec(String(job.meta?.traceparent)) ?? [];
  if (!otel || !traceId || !spanId || !flags) return work();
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
  return otel.trace
    .getTracer("pgrondo")
    .startActiveSpan(`process ${job.kind}`, options, parent, async (span) => {
      try {
        return await work();
      } catch (error) {
        if (!(error instanceof Snooze || error instanceof Suspended)) {
          if (error instanceof Error) span.recordException(error);
          span.setStatus({ code: otel.SpanStatusCode.ERROR });
        }
        throw error;
      } finally {
        span.end();
      }
    });
}
