"""The span of an attempt. Importing this needs OpenTelemetry's API."""

from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from functools import cache
from typing import Any

from opentelemetry import context, trace
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

from ._attempt import Run, describe, is_failure, masked

_propagator = TraceContextTextMapPropagator()


def is_recording() -> bool:
    return trace.get_tracer_provider().__class__ is not trace.ProxyTracerProvider


def consumer_span(run: Run) -> AbstractContextManager[object]:
    if not is_recording():
        return _Current(_Unrecorded(run.frame.get("meta") or {}))
    return _recorded(run)


@contextmanager
def _recorded(run: Run) -> Iterator[None]:
    frame = run.frame
    attributes = {
        "messaging.system": "pgrondo",
        "messaging.operation.type": "process",
        "messaging.operation.name": "process",
        "messaging.destination.name": frame["queue"],
        "pgrondo.job.kind": frame["kind"],
    }
    parents = [_parent(job.frame.get("meta") or {}) for job in run.members or [run]]
    if run.members is None:
        attributes["messaging.message.id"] = str(run.job_id)
        attributes["pgrondo.job.attempt"] = frame["attempt"]
    else:
        attributes["messaging.batch.message_count"] = len(run.members)
    enqueues = [trace.get_current_span(parent).get_span_context() for parent in parents]
    span = _tracer().start_span(
        f"process {frame['kind']}",
        # A span has one parent, so a chunk begins a trace of its own, and links to its jobs'.
        context=parents[0] if len(parents) == 1 else context.Context(),
        kind=trace.SpanKind.CONSUMER,
        attributes=attributes,
        links=[trace.Link(enqueue) for enqueue in enqueues if enqueue.is_valid],
    )
    try:
        with _Current(span):
            yield
    except BaseException as error:
        if is_failure(run, error):
            name = "timeout" if run.stop_reason else _name_of(type(error))
            span.set_attribute("error.type", name)
            said = masked(str(error))
            details = {"exception.message": said, "exception.stacktrace": describe(error)}
            span.record_exception(error, details)
            span.set_status(trace.StatusCode.ERROR, f"{name}: {said}")
        raise
    finally:
        span.end()


def _name_of(kind: type) -> str:
    return f"{kind.__module__}.{kind.__qualname__}".removeprefix("builtins.")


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
