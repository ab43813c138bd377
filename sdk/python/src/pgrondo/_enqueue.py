"""Builds the statements that enqueue jobs."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from . import _tracing
from ._statement import Statement, rows
from ._values import dumps, settings
from .options import merge
from .records import JobId

ONE = "pgrondo.enqueue($1, $2::jsonb, $3, $4::jsonb)"
MANY = "pgrondo.enqueue_many($1, ARRAY(SELECT jsonb_array_elements($2::jsonb)), $3, $4::jsonb)"
MIXED = rows("SELECT * FROM pgrondo.enqueue_jobs($1::jsonb)")


@dataclass(frozen=True, slots=True)
class NewJob:
    """A job that is not enqueued yet. `task.job(...)` makes one."""

    kind: str
    args: Mapping[str, Any] = field(default_factory=dict)
    options: Mapping[str, Any] = field(default_factory=dict)


def split(options: Mapping[str, Any], trace: Mapping[str, str]) -> tuple[str, dict[str, Any]]:
    """The queue, and the other options as SQL takes them."""
    if trace and "traceparent" not in (options.get("meta") or ()):
        options = merge(options, {"meta": trace})
    rest = settings(options)
    queue = rest.pop("queue", None)
    return "default" if queue is None else queue, rest


def spell(job: NewJob, trace: Mapping[str, str]) -> dict[str, Any]:
    queue, options = split(job.options, trace)
    return {"kind": job.kind, "args": job.args, "queue": queue, "options": options}


def _params(kind: str, args: object, options: Mapping[str, Any]) -> tuple[object, ...]:
    queue, rest = split(options, _tracing.current())
    return kind, dumps(args, f"the args of {kind}"), queue, dumps(rest, "the options")


def one(schema: str, job: NewJob) -> Statement[JobId]:
    if job.options.get("unique_key") is None:
        return Statement(schema, ONE, _params(job.kind, job.args, job.options), JobId)
    # Only enqueue_jobs reports duplicates.
    return Statement(schema, MIXED, mixed(schema, [job]).params, lambda found: JobId._of(found[0]))


def many(
    schema: str, kind: str, args: list[Mapping[str, Any]], options: Mapping[str, Any]
) -> Statement[list[JobId]]:
    if options.get("unique_key") is not None:
        return mixed(schema, (NewJob(kind, each, options) for each in args))
    params = _params(kind, args, options)
    return Statement(schema, MANY, params, lambda ids: [JobId(id) for id in ids])


def mixed(schema: str, jobs: Iterable[NewJob]) -> Statement[list[JobId]]:
    trace = _tracing.current()
    text = dumps([spell(job, trace) for job in jobs], "the args or options of a job")
    return Statement(schema, MIXED, (text,), lambda found: [JobId._of(row) for row in found])
