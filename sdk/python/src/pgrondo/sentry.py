"""Reports failed attempts to Sentry, and continues the trace of whoever enqueued the job.

It is on once `sentry_sdk.init` has run, as Sentry's own integrations for frameworks are.
"""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import sentry_sdk
from sentry_sdk.integrations import Integration
from sentry_sdk.utils import event_from_exception

from ._attempt import Run, is_failure, unwrap
from .errors import Retry

__all__ = ["PgrondoIntegration"]

_VERSION = tuple(map(int, re.findall(r"\d+", sentry_sdk.VERSION)[:2]))
_IS_VERSION_2 = _VERSION[0] == 2
_HEADERS = ("sentry-trace", "baggage")
_OPERATION, _ORIGIN = "queue.process", "auto.queue.pgrondo"


class PgrondoIntegration(Integration):
    """Name it in `disabled_integrations` to turn it off, or in `integrations` if you have turned
    off those that enable themselves."""

    identifier = "pgrondo"

    @staticmethod
    def setup_once() -> None:
        """Nothing is patched: the worker asks before each job whether this is on."""


def _is_on() -> bool:
    # Nobody asked for this by name, so an older SDK must not make enqueues and jobs fail.
    if _VERSION < (2, 20):
        return False
    client = sentry_sdk.get_client()
    if client.transport is None:
        return False
    options = client.options
    for each in options.get("disabled_integrations") or ():
        if getattr(each, "identifier", None) == PgrondoIntegration.identifier:
            return False
    by_itself = options["default_integrations"] and options["auto_enabling_integrations"]
    return by_itself or client.get_integration(PgrondoIntegration) is not None


def _headers() -> dict[str, str]:
    if not _is_on():
        return {}
    values = sentry_sdk.get_traceparent(), sentry_sdk.get_baggage()
    return {name: value for name, value in zip(_HEADERS, values, strict=True) if value}


@contextmanager
def _watching(run: Run) -> Iterator[None]:
    with sentry_sdk.isolation_scope() as scope:
        scope.clear_breadcrumbs()
        scope.add_event_processor(_without_our_variables)
        _describe(scope, run)
        failure = None
        with _span(run) as span:
            sentry_sdk.get_current_scope().set_transaction_name(run.frame["kind"], "task")
            try:
                yield
            except BaseException as error:
                # Kept from the span, which would take a sleep or a wait for an error.
                failure = error
                if is_failure(run, error):
                    span.status = "internal_error" if _IS_VERSION_2 else "error"
                    _report(run, error)
            for member in run.members or ():
                if member.ending is not None and (own := member.ending[1]) is not None:
                    with sentry_sdk.new_scope() as its_scope:
                        _describe(its_scope, member)
                        if is_failure(member, own):
                            _report(member, own)
        if failure is not None:
            raise failure


def _span(run: Run) -> Any:
    frame, sdk = run.frame, vars(sentry_sdk)
    meta = frame.get("meta") or {}
    headers = {name: meta[name] for name in _HEADERS if isinstance(meta.get(name), str)}
    attributes = {
        "messaging.system": "pgrondo",
        "messaging.destination.name": frame["queue"],
        "messaging.message.id": str(run.job_id),
        "messaging.message.retry.count": frame["attempt"] - 1,
    }
    if _IS_VERSION_2:
        begun = sdk["continue_trace"](headers, _OPERATION, frame["kind"], "task")
        for name, value in attributes.items():
            begun.set_data(name, value)
        return sdk["start_transaction"](begun)
    # Without headers this begins a trace, or all the jobs of a child would share one.
    sentry_sdk.continue_trace(headers)
    attributes |= {"sentry.op": _OPERATION, "sentry.origin": _ORIGIN}
    return sentry_sdk.start_span(name=frame["kind"], attributes=attributes, parent_span=None)


def _describe(scope: sentry_sdk.Scope, run: Run) -> None:
    frame = run.frame | {"id": run.job_id}
    names = ("id", "kind", "queue", "attempt", "max_attempts", "key", "batch")
    details = {name: frame[name] for name in names if frame.get(name) is not None}
    options = sentry_sdk.get_client().options
    # Args are the application's data, which Sentry gets only if it was told that it may.
    if (options.get("data_collection") or {}).get("queues", options.get("send_default_pii")):
        details["args"] = frame["args"]
    scope.set_context("pgrondo", details)
    for name in ("id", "kind", "queue", "attempt"):
        scope.set_tag(f"pgrondo.{name}", frame[name])


def _without_our_variables(event: Any, _hint: object) -> Any:
    """This package's frames hold the job's args, which Sentry may not be allowed."""
    for part in ("exception", "threads"):
        for each in (event.get(part) or {}).get("values") or ():
            for frame in (each.get("stacktrace") or {}).get("frames") or ():
                if (frame.get("module") or "").partition(".")[0] == __package__:
                    frame.pop("vars", None)
    return event


def _report(run: Run, error: BaseException) -> None:
    # The task expected this one, until it is the job's death.
    if isinstance(unwrap(error), Retry) and run.frame["attempt"] < run.frame["max_attempts"]:
        return
    if run.stop_reason == "timeout":
        timeout = TimeoutError(f"{run.frame['kind']} ran past its timeout")
        error = timeout.with_traceback(error.__traceback__)
    details: dict[str, Any] = {"mechanism": {"type": "pgrondo", "handled": False}}
    if _IS_VERSION_2:
        details["client_options"] = sentry_sdk.get_client().options
    event, hint = event_from_exception(error, **details)
    sentry_sdk.capture_event(event, hint=hint)
