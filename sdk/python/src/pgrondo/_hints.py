"""Refuses options that do not exist, and says what to write in their place."""

from collections.abc import Collection, Iterable
from difflib import get_close_matches

_IN_META = (
    "it goes in meta, as meta={'traceparent': ...}; "
    "with OpenTelemetry or Sentry set up, the active trace is put there for you"
)
_ON_TASK = "it says how a worker runs the task, so it belongs in @app.task(...)"
_ALWAYS_ACKS = "leave it out: a job is always kept until its outcome is stored"
_CELERY = {
    "acks_late": _ALWAYS_ACKS,
    "autoretry_for": "use retry_on; without it, every exception is retried",
    "base": "use @app.middleware for what a base class did around each task",
    "bind": "name the function's first parameter ctx",
    "countdown": "use delay",
    "default_retry_delay": "use backoff, or retry_delay for a delay that does not double",
    "eta": "use run_at",
    "expires": "use expires_at, which takes a time and not a number of seconds",
    "headers": "use meta",
    "ignore_result": "leave it out, and return None",
    "link": "enqueue the next job with after=[id], or use ctx.call",
    "link_error": "use on_dead",
    "max_retries": "use max_attempts, which also counts the first attempt",
    "name": 'give the kind first, as in @app.task("send")',
    "rate_limit": "give the task a queue, and set its rate with configure_queue; or use key_rate",
    "reject_on_worker_lost": _ALWAYS_ACKS,
    "retry_backoff": "use backoff, the first delay, which always doubles",
    "retry_backoff_max": "use retry_delay, a function of the attempt and the error",
    "retry_jitter": "leave it out: backoff always has jitter",
    "retry_kwargs": "use max_attempts and backoff",
    "routing_key": "use queue",
    "serializer": "args are JSON; App(typed=True) converts other values by their annotations",
    "soft_time_limit": "use timeout, which interrupts the task before it kills it",
    "task_id": "ids are given by the queue; use unique_key to name a job",
    "time_limit": "use timeout",
    "track_started": "leave it out: a running job always shows as running",
}
_OPTIONS = {
    **{name: f"that is Celery's name; {hint}" for name, hint in _CELERY.items()},
    **dict.fromkeys(["traceparent", "tracestate"], _IN_META),
    **dict.fromkeys(["retry_on", "retry_delay", "chunk", "chunk_wait"], _ON_TASK),
}
METHODS = {
    "delay": "enqueue(conn, ...)",
    "delay_on_commit": "enqueue(conn, ...), which joins the transaction",
    "apply_async": "options(...).enqueue(conn, ...)",
    "apply_async_on_commit": "options(...).enqueue(conn, ...), which joins the transaction",
    "s": "job(...)",
    "si": "job(...)",
}
"""What takes the place of the methods of a Celery task."""


def refuse_unknown(given: Iterable[str], known: Collection[str], where: str) -> None:
    for name in given:
        if name not in known:
            near = get_close_matches(str(name), known, 1)
            hint = f"did you mean {near[0]}?" if near else f"they are {', '.join(sorted(known))}"
            raise TypeError(f"{where} has no option {name}: {_OPTIONS.get(name, hint)}")


def refuse_foreign(given: Collection[str]) -> None:
    """At an enqueue SQL judges the other names, since a newer schema may have more options."""
    if not _OPTIONS.keys().isdisjoint(given):
        name = next(name for name in given if name in _OPTIONS)
        raise TypeError(f"an enqueue has no option {name}: {_OPTIONS[name]}")


def check_spec(name: str, spec: object) -> None:
    """Celery's beat also takes a number, a `timedelta` or a `crontab`."""
    if not isinstance(spec, str):
        raise TypeError(
            f'schedule {name}: a spec is a text, such as "0 3 * * *" or "@every 5m", not {spec!r}'
        )
