"""Builds the statements that enqueue jobs."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Generic
from uuid import UUID

from ._hints import refuse_foreign
from ._statement import Statement, rows
from ._values import dumps, settings
from .options import merge
from .records import JobId

if TYPE_CHECKING:
    # Only for its default, with which a bare `NewJob` is a whole annotation.
    from typing_extensions import TypeVar

    R_co = TypeVar("R_co", covariant=True, default=Any)
else:
    from typing import TypeVar

    R_co = TypeVar("R_co", covariant=True)

ONE = "pgrondo.enqueue($1, $2::jsonb, $3, $4::jsonb)"
MANY = "pgrondo.enqueue_many($1, ARRAY(SELECT jsonb_array_elements($2::jsonb)), $3, $4::jsonb)"
PUBLISH = "pgrondo.publish($1, $2::jsonb, $3::jsonb)"
MIXED = rows("SELECT * FROM pgrondo.enqueue_jobs($1::jsonb)")
FOR_TENANTS = rows("SELECT * FROM pgrondo.citus_enqueue_jobs($1::jsonb)")


@dataclass(frozen=True, slots=True)
class NewJob(Generic[R_co]):
    """A job that is not enqueued yet. `task.job(...)` makes one; `NewJob[int]` returns an int."""

    kind: str
    args: Mapping[str, Any] = field(default_factory=dict)
    options: Mapping[str, Any] = field(default_factory=dict)


@dataclass(frozen=True, slots=True)
class OutgoingJob:
    """What an `on_enqueue` hook is shown. It may change `meta`, and nothing else."""

    kind: str
    """For `publish`, the topic."""
    args: Mapping[str, Any]
    queue: str
    meta: dict[str, Any]


def with_trace(options: Mapping[str, Any], trace: Mapping[str, str]) -> Mapping[str, Any]:
    if trace and "traceparent" not in (options.get("meta") or ()):
        return merge(options, {"meta": trace})
    return options


def for_sql(options: Mapping[str, Any]) -> dict[str, Any]:
    """Options or a queue's settings, in the values that SQL takes."""
    spelt = settings(options)
    on_dead = spelt.get("on_dead")
    if on_dead is not None and hasattr(on_dead, "_as_on_dead"):
        spelt["on_dead"] = on_dead._as_on_dead()
    elif isinstance(on_dead, Mapping) and isinstance(on_dead.get("options"), Mapping):
        spelt["on_dead"] = {**on_dead, "options": settings(on_dead["options"])}
    elif callable(on_dead) or isinstance(on_dead, NewJob):
        raise TypeError(f"on_dead takes a task, or a dict with its kind, not {on_dead!r}")
    return spelt


def split(options: Mapping[str, Any], trace: Mapping[str, str]) -> tuple[str, dict[str, Any]]:
    """The queue, and the other options as SQL takes them."""
    refuse_foreign(options)
    rest = for_sql(with_trace(options, trace))
    queue = rest.pop("queue", None)
    # Only Citus's enqueue knows this option, so the others must not see even a null.
    if (tenant := rest.pop("tenant", None)) is not None:
        rest["tenant"] = str(tenant) if isinstance(tenant, UUID) else tenant
    return "default" if queue is None else queue, rest


def spell(job: NewJob, trace: Mapping[str, str]) -> dict[str, Any]:
    queue, options = split(job.options, trace)
    return {"kind": job.kind, "args": job.args, "queue": queue, "options": options}


def _params(kind: str, args: object, options: Mapping[str, Any]) -> tuple[object, ...]:
    queue, rest = split(options, {})
    return kind, dumps(args, f"the args of {kind}"), queue, dumps(rest, "the options")


def _needs_array(options: Mapping[str, Any]) -> bool:
    """Only a JSON array of jobs can take a tenant, or report duplicates."""
    return options.get("unique_key") is not None or options.get("tenant") is not None


def one(schema: str, job: NewJob) -> Statement[JobId]:
    if not _needs_array(job.options):
        return Statement(schema, ONE, _params(job.kind, job.args, job.options), JobId)
    array = mixed(schema, [job])
    return Statement(schema, array.expression, array.params, lambda found: JobId._of(found[0]))


def many(
    schema: str, kind: str, args: list[Mapping[str, Any]], options: Mapping[str, Any]
) -> Statement[list[JobId]]:
    if _needs_array(options):
        return mixed(schema, (NewJob(kind, each, options) for each in args))
    params = _params(kind, args, options)
    return Statement(schema, MANY, params, lambda ids: [JobId(id) for id in ids])


def mixed(schema: str, jobs: Iterable[NewJob]) -> Statement[list[JobId]]:
    spelt = [spell(job, {}) for job in jobs]
    call = FOR_TENANTS if any("tenant" in job["options"] for job in spelt) else MIXED
    text = dumps(spelt, "the args or options of a job")
    return Statement(schema, call, (text,), lambda found: [JobId._of(row) for row in found])
