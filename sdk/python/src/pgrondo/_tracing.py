"""Carries a trace from the enqueue to the task, when OpenTelemetry's API is installed."""

import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import cache
from typing import Any


@cache
def _propagator() -> Any:
    try:
        from opentelemetry.trace.propagation.tracecontext import (
            TraceContextTextMapPropagator,
        )
    except ImportError:
        return None
    return TraceContextTextMapPropagator()


def current() -> dict[str, str]:
    """The active span as `traceparent` and `tracestate`, or nothing."""
    carrier: dict[str, str] = {}
    # A program that never imported the API has no span, and need not pay for the import.
    if "opentelemetry.trace" in sys.modules:
        _propagator().inject(carrier)
    return carrier


@contextmanager
def span(kind: str, queue: str, id: int, meta: Mapping[str, Any]) -> Iterator[None]:
    """A consumer span for one attempt, under the span that enqueued the job."""
    if (propagator := _propagator()) is None:
        yield
        return
    from opentelemetry import trace

    carrier = {k: meta[k] for k in ("traceparent", "tracestate") if isinstance(meta.get(k), str)}
    with trace.get_tracer("pgrondo").start_as_current_span(
        f"process {kind}",
        context=propagator.extract(carrier),
        kind=trace.SpanKind.CONSUMER,
        attributes={
            "messaging.system": "pgrondo",
            "messaging.operation.type": "process",
            "messaging.destination.name": queue,
            "messaging.message.id": str(id),
        },
    ):
        yield
