"""The span of an attempt. Importing this needs OpenTelemetry's API."""

from collections.abc import Mapping
from contextlib import AbstractContextManager
from functools import cache
from typing import Any

from opentelemetry import context, trace
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

_propagator = TraceContextTextMapPropagator()


def consumer_span(
    kind: str, queue: str, id: int, meta: Mapping[str, Any]
) -> AbstractContextManager[object]:
    if trace.get_tracer_provider().__class__ is trace.ProxyTracerProvider:
        return _Current(_Unrecorded(meta))
    return _tracer().start_as_current_span(
        f"process {kind}",
        context=_parent(meta),
        kind=trace.SpanKind.CONSUMER,
        attributes={
            "messaging.system": "pgrondo",
            "messaging.operation.type": "process",
            "messaging.destination.name": queue,
            "messaging.message.id": str(id),
        },
    )


@cache
def _tracer() -> trace.Tracer:
    return trace.get_tracer("pgrondo")


def _parent(meta: Mapping[str, Any]) -> context.Context:
    carrier = {k: meta[k] for k in ("traceparent", "tracestate") if isinstance(meta.get(k), str)}
    return _propagator.extract(carrier)


class _Unrecorded(trace.NonRecordingSpan):
    """Stands for the span that enqueued the job, in a program that records no spans.

    Many programs have the API only because a library of theirs needs it. The trace still goes on
    to what the task enqueues, but it is parsed only then, as that costs more than a quick job.
    """

    def __init__(self, meta: Mapping[str, Any]) -> None:
        self._context = trace.INVALID_SPAN_CONTEXT
        self._meta = meta

    def get_span_context(self) -> trace.SpanContext:
        if self._context is trace.INVALID_SPAN_CONTEXT:
            self._context = trace.get_current_span(_parent(self._meta)).get_span_context()
        return self._context


class _Current:
    """Makes a span the current one, at a fraction of the cost of `trace.use_span`."""

    def __init__(self, span: trace.Span) -> None:
        self._span = span

    def __enter__(self) -> None:
        self._token = context.attach(trace.set_span_in_context(self._span))

    def __exit__(self, *_: object) -> None:
        context.detach(self._token)
