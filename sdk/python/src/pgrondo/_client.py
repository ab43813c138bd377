"""Everything that a program can ask of the queue. Each method takes the caller's connection."""

from collections.abc import Callable, Iterable, Mapping
from datetime import datetime
from typing import Any, Literal, TypeVar, Unpack, overload

from . import _enqueue, _tracing, _wait
from ._drivers import AsyncTarget, Pending, operation
from ._enqueue import NewJob
from ._statement import Statement, as_is, nothing, row, rows
from ._values import dumps, setting, settings
from .errors import Duration
from .options import Filter, Options, QueueSettings, Timing
from .records import (
    Attempt,
    Batch,
    Changed,
    DeadCause,
    Explanation,
    Job,
    JobId,
    Page,
    Queue,
    Schedule,
    each,
    maybe,
)

T = TypeVar("T")
Action = Literal["cancel", "retry", "replay", "discard", "move"]


def _json(values: Mapping[str, object], what: str) -> str:
    return dumps(settings(values), what)


class Client:
    """On an async connection each method returns a coroutine. None commits for the caller."""

    def __init__(self, schema: str) -> None:
        self.schema = schema

    def _ask(self, decode: Callable[[Any], T], expression: str, *params: object) -> Statement[T]:
        return Statement(self.schema, expression, params, decode)

    @operation
    def enqueue(
        self,
        kind: str,
        args: Mapping[str, Any] | None = None,
        **options: Unpack[Options],
    ) -> Statement[JobId]:
        """Enqueue by name, for a task that another program or language defines."""
        return _enqueue.one(self.schema, NewJob(kind, {} if args is None else args, options))

    @operation
    def enqueue_jobs(self, jobs: Iterable[NewJob]) -> Statement[list[JobId]]:
        """Enqueue jobs of any kinds and options in one statement."""
        return _enqueue.mixed(self.schema, jobs)

    @operation
    def wake(self, queue: str = "default") -> Statement[None]:
        """Wake workers for jobs that were enqueued with `notify=False`."""
        return self._ask(nothing, "pgrondo.wake($1)::text", queue)

    @overload
    def wait(
        self, conn: AsyncTarget, id: int, /, timeout: Duration | None = None
    ) -> Pending[Any]: ...
    @overload
    def wait(self, conn: object, id: int, /, timeout: Duration | None = None) -> Any: ...
    def wait(self, conn: object, id: int, /, timeout: Duration | None = None) -> Any:
        """A job's result, once it has one. All who wait on one `conn` share one polling query.

        Raises `JobFailed`, `LookupError` for an unknown id, or `TimeoutError`.
        """
        return _wait.wait(self.schema, conn, int(id), timeout)

    @operation
    def job(self, id: int) -> Statement[Job | None]:
        """A job as it is now; None if it is unknown or past the retention."""
        return self._ask(maybe(Job), row("SELECT * FROM pgrondo.job($1::bigint)"), id)

    @operation
    def attempts(self, id: int) -> Statement[list[Attempt]]:
        """A job's ended attempts, oldest first."""
        return self._ask(each(Attempt), rows("SELECT * FROM pgrondo.attempts($1::bigint)"), id)

    @operation
    def explain(self, id: int) -> Statement[Explanation | None]:
        """Why a job is not running."""
        return self._ask(maybe(Explanation), row("SELECT * FROM pgrondo.explain($1::bigint)"), id)

    @operation
    def list_jobs(
        self, *, before: int | None = None, limit: int = 50, **filter: Unpack[Filter]
    ) -> Statement[Page]:
        """One page of jobs, newest first."""
        page = {**filter, "limit": limit} | ({} if before is None else {"before": before})
        return self._ask(
            lambda found: Page(each(Job)(found["jobs"]), found["next"]),
            "pgrondo.list_jobs($1::jsonb)",
            _json(page, "the filter"),
        )

    @operation
    def cancel(self, id: int) -> Statement[bool]:
        """End a waiting job, or ask a running one to stop. False if it has ended."""
        return self._ask(bool, "pgrondo.cancel($1::bigint)", id)

    @operation
    def cancel_unique(self, kind: str, unique_key: str, queue: str = "default") -> Statement[bool]:
        """Cancel the job that holds a unique key."""
        return self._ask(bool, "pgrondo.cancel_unique($1, $2, $3)", kind, unique_key, queue)

    @operation
    def retry(self, id: int) -> Statement[bool]:
        """Run a waiting job now, or give an ended one a fresh set of attempts."""
        return self._ask(bool, "pgrondo.retry($1::bigint)", id)

    @operation
    def signal(self, id: int, name: str, payload: object = None) -> Statement[bool]:
        """Send a signal, which is kept until the job waits for it. False if the job has ended."""
        text = dumps(payload, "the signal's payload")
        return self._ask(bool, "pgrondo.signal($1::bigint, $2, $3::jsonb)", id, name, text)

    @operation
    def dead_causes(self, **filter: Unpack[Filter]) -> Statement[list[DeadCause]]:
        """Dead jobs grouped by cause, largest group first."""
        query = rows("SELECT * FROM pgrondo.dead_causes($1::jsonb)")
        return self._ask(each(DeadCause), query, _json(filter, "the filter"))

    @operation
    def change_jobs(
        self,
        action: Action,
        *,
        dry_run: bool = False,
        rate: str | None = None,
        to: str | None = None,
        **filter: Unpack[Filter],
    ) -> Statement[Changed]:
        """Change every matching job, in bounded steps. A pool or autocommit commits each step."""
        # A forgotten variable must not widen the change to every job.
        if unset := [name for name, value in filter.items() if value is None]:
            raise ValueError(f"the filter's {unset[0]} is None: give it a value, or leave it out")
        chosen = _json(filter, "the filter")

        def step(options: Mapping[str, Any], total: Changed) -> Statement[Changed]:
            def go_on(done: dict[str, Any]) -> Changed | Statement[Changed]:
                now = Changed(total.matched + done["matched"], total.changed + done["changed"])
                return now if done["next"] is None else step(done["next"], now)

            params = (action, chosen, dumps(options, "the options"))
            call = "pgrondo.change_jobs($1, $2::jsonb, $3::jsonb)"
            return Statement(self.schema, call, params, go_on)

        given = {"dry_run": dry_run, "rate": rate, "to": to}
        return step({k: v for k, v in given.items() if v is not None}, Changed(0, 0))

    @operation
    def create_batch(
        self,
        name: str | None = None,
        *,
        on_success: NewJob | None = None,
        on_end: NewJob | None = None,
    ) -> Statement[int]:
        """Open a batch. Jobs join it with the option `batch`."""
        options: dict[str, object] = {} if name is None else {"name": name}
        for when, job in (("on_success", on_success), ("on_end", on_end)):
            if job is not None:
                options[when] = _enqueue.spell(job, _tracing.current())
        return self._ask(int, "pgrondo.create_batch($1::jsonb)", dumps(options, "the batch"))

    @operation
    def close_batch(self, id: int) -> Statement[None]:
        """Let a batch end once its jobs have."""
        return self._ask(nothing, "pgrondo.close_batch($1::bigint)::text", id)

    @operation
    def cancel_batch(self, id: int) -> Statement[int]:
        """Close a batch and cancel its jobs. Returns how many."""
        return self._ask(int, "pgrondo.cancel_batch($1::bigint)", id)

    @operation
    def batch(self, id: int) -> Statement[Batch | None]:
        """A batch's state and counts."""
        query = row("SELECT * FROM pgrondo.batches WHERE id = $1::bigint")
        return self._ask(maybe(Batch), query, id)

    @operation
    def queues(self) -> Statement[list[Queue]]:
        """Every queue's counts and settings. It counts all live jobs, so cache it."""
        return self._ask(each(Queue), rows("SELECT * FROM pgrondo.queues ORDER BY queue"))

    @operation
    def configure_queue(self, queue: str, **changes: Unpack[QueueSettings]) -> Statement[None]:
        """Change the given settings of a queue, live."""
        text = _json(changes, "the settings")
        return self._ask(nothing, "pgrondo.configure_queue($1, $2::jsonb)::text", queue, text)

    @operation
    def pause(
        self, queue: str, reason: str | None = None, paused_by: str | None = None
    ) -> Statement[bool]:
        """Start no more jobs of a queue. False if it was paused already."""
        return self._ask(bool, "pgrondo.pause($1, $2, $3)", queue, reason, paused_by)

    @operation
    def resume(self, queue: str) -> Statement[bool]:
        """Undo `pause`. False if the queue was not paused."""
        return self._ask(bool, "pgrondo.resume($1)", queue)

    @operation
    def set_rate_limit(self, name: str, rate: str, burst: int | None = None) -> Statement[None]:
        """Save a limit, such as ``"10/s"``, that queues share through `rate_limits`."""
        call = "pgrondo.set_rate_limit($1, $2, $3::int)::text"
        return self._ask(nothing, call, name, rate, burst)

    @operation
    def drop_rate_limit(self, name: str) -> Statement[None]:
        """Remove a shared limit that no queue uses."""
        return self._ask(nothing, "pgrondo.drop_rate_limit($1)::text", name)

    @operation
    def set_schedule(
        self, name: str, spec: str, job: NewJob, **timing: Unpack[Timing]
    ) -> Statement[None]:
        """Save a schedule that enqueues `job` once at each instant of `spec`."""
        queue, options = _enqueue.split({**job.options, **timing}, {})
        args, rest = (
            dumps(job.args, f"the args of {job.kind}"),
            dumps(options, "the options"),
        )
        call = "pgrondo.set_schedule($1, $2, $3, $4::jsonb, $5, $6::jsonb)::text"
        return self._ask(nothing, call, name, spec, job.kind, args, queue, rest)

    @operation
    def schedules(self) -> Statement[list[Schedule]]:
        """Every schedule, by name."""
        return self._ask(each(Schedule), rows("SELECT * FROM pgrondo.schedules ORDER BY name"))

    @operation
    def remove_schedule(self, name: str) -> Statement[bool]:
        """Remove a schedule. Jobs that it has enqueued stay."""
        return self._ask(bool, "pgrondo.remove_schedule($1)", name)

    @operation
    def pause_schedule(self, name: str) -> Statement[bool]:
        """Stop a schedule from firing."""
        return self._ask(bool, "pgrondo.pause_schedule($1)", name)

    @operation
    def resume_schedule(self, name: str) -> Statement[bool]:
        """Undo `pause_schedule`."""
        return self._ask(bool, "pgrondo.resume_schedule($1)", name)

    @operation
    def run_schedule(self, name: str) -> Statement[int]:
        """Enqueue a schedule's job now. Returns its id."""
        return self._ask(as_is, "pgrondo.run_schedule($1)", name)

    @operation
    def next_instants(
        self,
        spec: str,
        timezone: str = "UTC",
        count: int = 5,
        after: datetime | None = None,
    ) -> Statement[list[datetime]]:
        """When a schedule would fire."""
        call = "pgrondo.next_instants($1, $2, $3::int, coalesce($4::timestamptz, now()))"
        return self._ask(
            lambda found: [datetime.fromisoformat(instant) for instant in found],
            f"ARRAY(SELECT {call})",
            *(spec, timezone, count, setting(after)),
        )
