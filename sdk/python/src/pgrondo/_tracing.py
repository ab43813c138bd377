"""Carries a trace from the enqueue to the task, when OpenTelemetry's API is installed."""

import sys
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, nullcontext
from functools import cache
from typing import Any

_NO_SPAN = nullcontext()


@cache
def _propagator() -> Any:
    try:
        from opentelemetry.trace.propagation.tracecontext import (
            TraceContextTextMapPropagator,
        )
    except ImportError:
        return None
    return TraceContextTextMapPropagator()


def load() -> None:
    """Imports the API now, or the first traced job would spend its timeout on that."""
    _spans()


def current() -> dict[str, str]:
    """The active span as `traceparent` and `tracestate`, or nothing."""
    carrier: dict[str, str] = {}
    # A program that never imported the API has no span, and need not pay for the import.
    if "opentelemetry.trace" in sys.modules:
        _propagator().inject(carrier)
    return carrier


def span(kind: str, queue: str, id: int, meta: Mapping[str, Any]) -> AbstractContextManager[object]:
    """A consumer span for one attempt, under the span that enqueued the job."""
    spans = _spans()
    return _NO_SPAN if spans is None else spans(kind, queue, id, meta)


@cache
def _spans() -> Callable[..., AbstractContextManager[object]] | None:
    if _propagator() is None:
        return None
    from ._spans import consumer_span

    return consumer_span
