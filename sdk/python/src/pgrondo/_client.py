"""Everything that a program can ask of the queue. Each method takes the caller's connection."""

import inspect
from collections.abc import AsyncIterator, Callable, Iterable, Iterator, Mapping
from typing import Any, Protocol, TypeVar, Unpack, cast, overload
from uuid import UUID

from . import _enqueue, _tracing, _typed, _wait
from ._drivers import AsyncConnection, Connection, Pending, operation
from ._enqueue import NewJob, OutgoingJob
from ._hints import check_spec, refuse_foreign
from ._operating import Operating, as_json
from ._statement import Statement, nothing, row, rows
from ._values import dumps
from .errors import Duration
from .options import Filter, Options, Timing, merge
from .records import (
    Attempt,
    Batch,
    CalledJob,
    Explanation,
    FeedEntry,
    Job,
    JobId,
    Page,
    each,
    maybe,
)

EnqueueHook = TypeVar("EnqueueHook", bound=Callable[[OutgoingJob], Mapping[str, Any] | None])


class _Task(Protocol):
    kind: str

    @property
    def _queue(self) -> str: ...


class _Unnamed(str):
    """The queue of a call that names none, which a task's own queue replaces."""


_DEFAULT_QUEUE = _Unnamed("default")


def _kind_and_queue(task: str | _Task, queue: str) -> tuple[str, str]:
    if isinstance(task, str) or not hasattr(task, "_queue"):
        return cast(str, task), queue
    return task.kind, task._queue if queue is _DEFAULT_QUEUE else queue


class Client(Operating):
    """On an async connection each method returns a coroutine. None commits for the caller."""

    def __init__(self, schema: str, typed: bool, defaults: Mapping[str, Any]) -> None:
        self.schema = schema
        self._typed = typed
        self._job_defaults = defaults
        self._on_enqueue: list[Callable[[OutgoingJob], Mapping[str, Any] | None]] = []

    def on_enqueue(self, hook: EnqueueHook) -> EnqueueHook:
        """Decorate a function that sees each job before it is enqueued. It may change `job.meta`,
        or return what to add to it."""
        if inspect.iscoroutinefunction(hook):
            raise TypeError("an on_enqueue hook cannot be async: sync code enqueues too")
        self._on_enqueue.append(hook)
        return hook

    def _result_of(self, kind: str, stored: Any) -> Any:
        """A stored result, as the task of that kind returned it."""
        return stored

    def _by_value(self, args: Any, what: str) -> Any:
        return _typed.by_value(args, what) if self._typed else args

    def _with_defaults(self, job: NewJob) -> NewJob:
        if not isinstance(job, NewJob):
            raise TypeError(f"{job!r} is not a job: make one with task.job(...)")
        if not self._job_defaults:
            return job
        return NewJob(job.kind, job.args, merge(self._job_defaults, job.options))

    def _with_meta(self, job: NewJob, trace: Mapping[str, str]) -> NewJob:
        options = _enqueue.with_trace(job.options, trace)
        if self._on_enqueue:
            meta = dict(options.get("meta") or {})
            shown = OutgoingJob(job.kind, job.args, options.get("queue") or "default", meta)
            for hook in self._on_enqueue:
                added = hook(shown)
                if isinstance(added, Mapping):
                    meta.update(added)
            if meta or options.get("meta"):
                options = {**options, "meta": meta}
        return job if options is job.options else NewJob(job.kind, job.args, options)

    def _outgoing(self, jobs: Iterable[NewJob]) -> Iterator[NewJob]:
        """The jobs with the app's defaults, the active trace and what the hooks add."""
        trace = _tracing.current()
        for job in jobs:
            yield self._with_meta(self._with_defaults(job), trace)

    def _spell(self, job: NewJob) -> dict[str, Any]:
        (job,) = self._outgoing([job])
        return _enqueue.spell(job, {})

    @operation
    def enqueue(
        self,
        kind: str,
        args: Mapping[str, Any] | None = None,
        **options: Unpack[Options],
    ) -> Statement[JobId]:
        """Enqueue by name, for a task that another program or language defines."""
        args = {} if args is None else self._by_value(args, f"the args of {kind}")
        (job,) = self._outgoing([NewJob(kind, args, options)])
        return _enqueue.one(self.schema, job)

    @operation
    def enqueue_jobs(self, jobs: Iterable[NewJob]) -> Statement[list[JobId]]:
        """Enqueue jobs of any kinds and options in one statement."""
        return _enqueue.mixed(self.schema, self._outgoing(jobs))

    @operation
    def publish(
        self, topic: str, payload: Mapping[str, Any] | None = None, **options: Unpack[Options]
    ) -> Statement[list[JobId]]:
        """Enqueue a job for each subscriber of the topic, with the payload as its args."""
        what = f"the payload of {topic}"
        args = {} if payload is None else self._by_value(payload, what)
        refuse_foreign(options)
        # The app's defaults stay out: they would override what each subscriber has chosen.
        event = self._with_meta(NewJob(topic, args, options), _tracing.current())
        params = topic, dumps(args, what), as_json(event.options, "the options")
        return self._ask(lambda ids: [JobId(id) for id in ids], _enqueue.PUBLISH, *params)

    @overload
    def wait(
        self, conn: AsyncConnection, id: int, /, timeout: Duration | None = None
    ) -> Pending[Any]: ...
    @overload
    def wait(self, conn: Connection, id: int, /, timeout: Duration | None = None) -> Any: ...
    def wait(self, conn: object, id: int, /, timeout: Duration | None = None) -> Any:
        """A job's result, once it has one. All who wait on one `conn` share one polling query.

        Raises `JobFailed`, `LookupError` for an unknown id, or `TimeoutError`.
        """
        return self._results(conn, [id], timeout, shape=lambda results: results[0])

    @overload
    def wait_all(
        self,
        conn: AsyncConnection,
        ids: Iterable[int],
        /,
        timeout: Duration | None = None,
        *,
        return_exceptions: bool = False,
    ) -> Pending[list[Any]]: ...
    @overload
    def wait_all(
        self,
        conn: Connection,
        ids: Iterable[int],
        /,
        timeout: Duration | None = None,
        *,
        return_exceptions: bool = False,
    ) -> list[Any]: ...
    def wait_all(
        self,
        conn: object,
        ids: Iterable[int],
        /,
        timeout: Duration | None = None,
        *,
        return_exceptions: bool = False,
    ) -> Any:
        """The jobs' results, in order. The first failure is raised at once, as `wait` raises it,
        or with `return_exceptions` takes the place of its result."""
        if isinstance(ids, str | bytes | int):
            raise TypeError(f"wait_all takes a list of ids, not {ids!r}: for one job, use wait")
        return self._results(conn, ids, timeout, return_exceptions=return_exceptions)

    @overload
    def watch(
        self, conn: AsyncConnection, id: int, /, after: int = 0, timeout: Duration | None = None
    ) -> AsyncIterator[FeedEntry]: ...
    @overload
    def watch(
        self, conn: Connection, id: int, /, after: int = 0, timeout: Duration | None = None
    ) -> Iterator[FeedEntry]: ...
    def watch(
        self, conn: object, id: int, /, after: int = 0, timeout: Duration | None = None
    ) -> Any:
        """Follow a job's feed until the job has ended. To resume, pass the last `seq` as `after`.

        On an async connection, use `async for`. Followers share the polling query of `wait`.
        """
        return _wait.watch(self.schema, conn, int(id), int(after), timeout)

    def _results(
        self, conn: object, ids: Iterable[int], timeout: Duration | None, **how: Any
    ) -> Any:
        decode = self._result_of if self._typed else None
        return _wait.results(self.schema, conn, ids, timeout, decode=decode, **how)

    @operation
    def wake(self, queue: str = "default") -> Statement[None]:
        """Wake workers for jobs that were enqueued with `notify=False`."""
        return self._ask(nothing, "pgrondo.wake($1)::text", queue)

    @operation
    def job(self, id: int) -> Statement[Job | None]:
        """A job as it is now; None if it is unknown or past the retention."""
        return self._ask(maybe(Job), row("SELECT * FROM pgrondo.job($1::bigint)"), id)

    @operation
    def attempts(self, id: int) -> Statement[list[Attempt]]:
        """A job's ended attempts, oldest first."""
        return self._ask(each(Attempt), rows("SELECT * FROM pgrondo.attempts($1::bigint)"), id)

    @operation
    def feed(self, id: int, after: int = 0) -> Statement[list[FeedEntry]]:
        """What a job has emitted and logged so far, in order."""
        query = rows("SELECT * FROM pgrondo.feed($1::bigint, $2::bigint)")
        return self._ask(each(FeedEntry), query, id, after)

    @operation
    def called_jobs(self, id: int) -> Statement[list[CalledJob]]:
        """The jobs that this one has called, in the order of its calls."""
        return self._ask(each(CalledJob), rows("SELECT * FROM pgrondo.called_jobs($1::bigint)"), id)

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
            as_json(page, "the filter"),
        )

    @operation
    def cancel(self, id: int) -> Statement[bool]:
        """End a waiting job, or ask a running one to stop. False if it has ended."""
        return self._ask(bool, "pgrondo.cancel($1::bigint)", id)

    @operation
    def cancel_unique(
        self, kind: str | _Task, unique_key: str | UUID, queue: str = _DEFAULT_QUEUE
    ) -> Statement[bool]:
        """Cancel the job that holds a unique key. A task stands for its kind and its queue."""
        kind, queue = _kind_and_queue(kind, queue)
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
    def signal_unique(
        self,
        kind: str | _Task,
        unique_key: str | UUID,
        name: str,
        payload: object = None,
        queue: str = _DEFAULT_QUEUE,
    ) -> Statement[bool]:
        """Signal the job that holds a unique key. False if none does.

        A task stands for its kind and its queue.
        """
        kind, queue = _kind_and_queue(kind, queue)
        call = "pgrondo.signal_unique($1, $2, $3, $4::jsonb, $5)"
        text = dumps(payload, "the signal's payload")
        return self._ask(bool, call, kind, unique_key, name, text, queue)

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
                options[when] = self._spell(job)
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
    def set_schedule(
        self, name: str, spec: str, job: NewJob, **timing: Unpack[Timing]
    ) -> Statement[bool]:
        """Save a schedule that enqueues `job` at each instant of `spec`. False if unchanged."""
        check_spec(name, spec)
        queue, options = _enqueue.split({**self._with_defaults(job).options, **timing}, {})
        args, rest = (
            dumps(job.args, f"the args of {job.kind}"),
            dumps(options, "the options"),
        )
        call = "pgrondo.set_schedule($1, $2, $3, $4::jsonb, $5, $6::jsonb)"
        return self._ask(bool, call, name, spec, job.kind, args, queue, rest)
