"""Carries a trace from the enqueue to the task, for OpenTelemetry and for Sentry."""

import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import cache
from types import ModuleType
from typing import Any

from ._attempt import Run

_records_spans = False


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
    """Imports the APIs now, or the first traced job would spend its timeout on that."""
    global _records_spans
    # Asked once, since asking costs a good part of a quick job.
    _records_spans = (spans := _spans()) is not None and spans.is_recording()
    if "sentry_sdk" in sys.modules:
        _sentry()


def current() -> dict[str, str]:
    """The active trace as keys of a job's `meta`, or nothing."""
    carrier: dict[str, str] = {}
    # A program that never imported an API has no span, and need not pay for the import.
    if "opentelemetry.trace" in sys.modules:
        _propagator().inject(carrier)
    if "sentry_sdk" in sys.modules:
        carrier |= _sentry()._headers()
    return carrier


def observers(run: Run) -> AbstractContextManager[object] | None:
    """What watches this attempt, if anything does."""
    span = None
    if _records_spans or "traceparent" in (run.frame.get("meta") or ()):
        span = None if (spans := _spans()) is None else spans.consumer_span(run)
    if "sentry_sdk" not in sys.modules or not _sentry()._is_on():
        return span
    scope: AbstractContextManager[object] = _sentry()._watching(run)
    return scope if span is None else _both(span, scope)


@contextmanager
def _both(
    outer: AbstractContextManager[object], inner: AbstractContextManager[object]
) -> Iterator[None]:
    with outer, inner:
        yield


@cache
def _spans() -> ModuleType | None:
    if _propagator() is None:
        return None
    from . import _spans

    return _spans


@cache
def _sentry() -> Any:
    from . import sentry

    return sentry
