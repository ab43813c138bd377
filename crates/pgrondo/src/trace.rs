//! Carries a trace from an enqueue to its handler, as W3C trace context in the job's `meta`.

use serde::{Deserialize, Serialize};
use tracing::Span;

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Trace {
    traceparent: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    tracestate: Option<String>,
}

/// `meta` with the current span's trace added, unless there is none or it has one of its own.
pub(crate) fn add_to(meta: Option<&str>) -> Option<String> {
    let trace = serde_json::to_string(&telemetry::current()?).ok()?;
    let Some(meta) = meta.filter(|meta| *meta != "null") else {
        return Some(trace);
    };
    let members: std::collections::HashMap<String, serde::de::IgnoredAny> =
        serde_json::from_str(meta).ok()?;
    if members.contains_key("traceparent") {
        return None;
    }
    let separator = if members.is_empty() { "" } else { "," };
    let (ours, theirs) = (
        trace.strip_suffix('}')?,
        meta.trim_start().strip_prefix('{')?,
    );
    Some(format!("{ours}{separator}{theirs}"))
}

/// Makes a job's span continue the trace in its `meta`.
pub(crate) fn resume(span: &Span, meta: &str) {
    /// Later versions of the format may be longer than today's 55 bytes.
    const LONGEST: usize = 256;
    if !span.is_disabled()
        && let Ok(trace) = serde_json::from_str::<Trace>(meta)
        && trace.traceparent.len() <= LONGEST
    {
        telemetry::set_parent(span, &trace);
        span.record("traceparent", trace.traceparent);
    }
}

#[cfg(not(feature = "opentelemetry"))]
mod telemetry {
    use super::{Span, Trace};

    pub(super) fn current() -> Option<Trace> {
        None
    }

    pub(super) fn set_parent(_: &Span, _: &Trace) {}
}

#[cfg(feature = "opentelemetry")]
mod telemetry {
    use opentelemetry::Context;
    use opentelemetry::trace::{SpanContext, SpanId, TraceContextExt, TraceFlags, TraceId};
    use tracing_opentelemetry::OpenTelemetrySpanExt;

    use super::{Span, Trace};

    pub(super) fn current() -> Option<Trace> {
        let contexts = [Span::current().context(), Context::current()];
        let mut spans = contexts
            .iter()
            .map(|context| context.span().span_context().clone());
        let span = spans.find(SpanContext::is_valid)?;
        let (trace, id, flags) = (span.trace_id(), span.span_id(), span.trace_flags());
        Some(Trace {
            traceparent: format!("00-{trace}-{id}-{:02x}", flags.to_u8()),
            tracestate: Some(span.trace_state().header()).filter(|state| !state.is_empty()),
        })
    }

    pub(super) fn set_parent(span: &Span, trace: &Trace) {
        if let Some(parent) = parse(trace) {
            // It fails only where no OpenTelemetry layer is installed.
            let _ = span.set_parent(Context::new().with_remote_span_context(parent));
        }
    }

    fn parse(trace: &Trace) -> Option<SpanContext> {
        let mut fields = trace.traceparent.split('-');
        let mut field = |digits| fields.next().filter(|field| field.len() == digits);
        field(2).filter(|version| *version != "ff")?;
        let state = trace
            .tracestate
            .as_deref()
            .and_then(|state| state.parse().ok());
        let parent = SpanContext::new(
            TraceId::from_hex(field(32)?).ok()?,
            SpanId::from_hex(field(16)?).ok()?,
            TraceFlags::new(u8::from_str_radix(field(2)?, 16).ok()?),
            true,
            state.unwrap_or_default(),
        );
        parent.is_valid().then_some(parent)
    }
}
