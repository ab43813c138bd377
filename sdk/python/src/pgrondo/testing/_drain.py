"""Does a worker's part on the test's own connection, so that it sees what the test has written."""

import asyncio
import inspect
import secrets
import threading
import uuid
from collections.abc import Callable, Coroutine, Iterator, Sequence
from contextlib import AbstractContextManager, closing, contextmanager, nullcontext
from functools import partial
from typing import Any, NamedTuple, Unpack

from .._attempt import Deliver, Run, is_failure, unwrap
from .._drivers import Connection, behind_proxy, driver, run
from .._perform import _raised, _returned
from .._sql_link import request, requests
from .._statement import Statement, as_is, rows
from .._values import dumps, load_frame, loads
from ..app import App
from ..errors import Interrupt
from ..options import Filter
from ..records import Job
from ._attempts import start

Awaiter = Callable[[Coroutine[Any, Any, Any]], Any]

_MOST_SKIPS = 1000
# libpq's PQTRANS_INERROR.
_IN_FAILED_TRANSACTION = 3
_NEXT_DELAYED = """(
    SELECT j.id FROM pgrondo.jobs j, pgrondo.explain(j.id) why
    WHERE j.state IN ('scheduled', 'retrying') AND why.reason NOT IN ('signal', 'children')
      AND $1::jsonb @> to_jsonb(j.queue) AND $2::jsonb @> to_jsonb(j.kind)
    ORDER BY j.run_at, j.id LIMIT 1)"""


def _need_sync(conn: object) -> None:
    if driver(conn).is_async:
        raise TypeError("this helper needs a sync connection; it runs async tasks all the same")


def enqueued(app: App, conn: Connection, **filter: Unpack[Filter]) -> list[Job]:
    """Every matching job that `conn` can see, oldest first."""
    _need_sync(conn)
    page = app.list_jobs(conn, limit=1000, **filter)
    jobs = page.jobs
    while page.next is not None:
        page = app.list_jobs(conn, before=page.next, limit=1000, **filter)
        jobs += page.jobs
    return [(job.abridged and app.job(conn, job.id)) or job for job in reversed(jobs)]


def save_subscriptions(app: App, conn: Connection) -> None:
    """Save the subscriptions that the app declares, as a worker does when it starts."""
    _need_sync(conn)
    app._find_tasks()
    for declared in app._subscriptions.values():
        run(conn, app._saving_subscription(declared))


def drain(
    app: App,
    conn: Connection,
    *queues: str,
    raise_errors: bool = True,
    skip_delays: bool = False,
    database: str | None = None,
) -> int:
    """Run every job that can start now, one by one in this process. Returns how many ran.

    `queues` defaults to those of the app's tasks. A task's exception is recorded as a worker
    would, and then raised, unless `raise_errors` is false. With `skip_delays`, sleeps end at once,
    and jobs that wait for a time run in the order of those times. A wait for a signal still waits.
    `database` is what the tasks find in `ctx.database`.
    """
    _need_sync(conn)
    with _on_this_thread(behind_proxy(conn)) as host:
        return _Drain(app, host, raise_errors, skip_delays, database).run(queues)


async def adrain(
    app: App,
    conn: Connection,
    *queues: str,
    raise_errors: bool = True,
    skip_delays: bool = False,
    database: str | None = None,
) -> int:
    """`drain` for an async test. Async tasks run on the test's loop, and so can use its pools."""
    _need_sync(conn)
    loop = asyncio.get_running_loop()

    def awaiter(work: Coroutine[Any, Any, Any]) -> Any:
        return asyncio.run_coroutine_threadsafe(work, loop).result()

    draining = _Drain(app, _Host(behind_proxy(conn), awaiter), raise_errors, skip_delays, database)
    return await asyncio.to_thread(draining.run, queues)


class _Host(NamedTuple):
    """Where requests are answered, how a coroutine is run, and what surrounds each attempt."""

    conn: object
    awaiter: Awaiter
    around: Callable[[], AbstractContextManager[object]] = nullcontext


def _run_on(runner: asyncio.Runner, work: Coroutine[Any, Any, Any]) -> Any:
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        pass
    else:
        work.close()
        raise RuntimeError("drain cannot run async code in an async test: await adrain")
    return runner.run(work)


@contextmanager
def _on_this_thread(conn: Any) -> Iterator[_Host]:
    if not hasattr(conn, "ensure_connection"):
        with closing(asyncio.Runner()) as runner:
            yield _Host(conn, partial(_run_on, runner))
        return
    # Django's connection serves only this thread. `async_to_sync` brings an async task's queries
    # back here, into the test's transaction, and its requests use the driver's connection beneath.
    from asgiref.sync import async_to_sync

    async def awaited(work: Coroutine[Any, Any, Any]) -> Any:
        return await work

    conn.ensure_connection()
    yield _Host(conn.connection, async_to_sync(awaited), lambda: _keeping_transaction(conn))


@contextmanager
def _keeping_transaction(django: Any) -> Iterator[None]:
    """Under a worker, a task whose query fails leaves the connection usable. In a `TestCase` it
    would break the transaction in which its failure is to be recorded.

    Not `atomic`, which would undo the steps of a task that sleeps, and refuse a durable block.
    """
    savepoint = django.savepoint()
    try:
        yield
    except BaseException:
        has_failed = django.connection.info.transaction_status == _IN_FAILED_TRANSACTION
        if savepoint and (has_failed or django.get_rollback()):
            django.set_rollback(False)
            django.savepoint_rollback(savepoint)
        raise
    finally:
        if savepoint:
            django.savepoint_commit(savepoint)


class _Drain:
    def __init__(
        self, app: App, host: _Host, raise_errors: bool, skip_delays: bool, database: str | None
    ) -> None:
        self._app, self._host, self._conn = app, host, host.conn
        self._raise_errors, self._skip_delays = raise_errors, skip_delays
        self._database = database
        self._lease = 0
        # A task's threads may ask at once, and not every driver lets them.
        self._turn = threading.Lock()

    def run(self, queues: Sequence[str]) -> int:
        self._app._find_tasks()
        queues, ran = queues or self._app._queues(), 0
        for _ in range(_MOST_SKIPS):
            ran += self._run_ready(queues)
            if not (self._skip_delays and self._skip_next_delay(queues)):
                return ran
        raise RuntimeError(
            f"drain has skipped {_MOST_SKIPS} delays: a task that always snoozes, or always "
            "enqueues itself, never ends with skip_delays"
        )

    def _run_ready(self, queues: Sequence[str]) -> int:
        ran, idle_rounds = 0, 0
        # A claim that only settles keys or parents returns no job, but makes some ready.
        while idle_rounds < 3:
            idle_rounds += 1
            for queue in queues:
                if claimed := self._claim(queue):
                    ran += self._run_claimed(claimed)
                    idle_rounds = 0
        return ran

    def _skip_next_delay(self, queues: Sequence[str]) -> bool:
        params = dumps(list(queues), "queues"), dumps(list(self._app._tasks), "kinds")
        id = self._sql(_NEXT_DELAYED, *params)
        return id is not None and bool(self._sql("pgrondo.retry($1::bigint)", id))

    def _sql(self, expression: str, *params: object) -> Any:
        with self._turn:
            return run(self._conn, Statement(self._app.schema, expression, params, as_is))

    def _claim(self, queue: str) -> list[dict[str, Any]]:
        self._lease = secrets.randbits(63)
        most = max((task._policy.chunk or 1 for task in self._app._tasks.values()), default=1)
        query = "SELECT * FROM pgrondo.claim($1, $2::uuid, $3::bigint, $4::int)"
        texts = self._sql(f"{rows(query)}::text[]", queue, uuid.uuid4(), self._lease, most)
        jobs = sorted(map(load_frame, texts[:-1]), key=lambda job: (job["priority"], job["id"]))
        place = {"queue": queue, "database": self._database}
        return [{"max_attempts": 20, **(job["options"] or {}), **job, **place} for job in jobs]

    def _run_claimed(self, frames: list[dict[str, Any]]) -> int:
        calls: list[list[Run]] = []
        filling: dict[tuple[str, str | None], list[Run]] = {}
        for frame in frames:
            if (task := self._app._tasks.get(frame["kind"])) is None:
                self._finish(b'{"type":"unknown_kind","id":%d,"delay":60}' % frame["id"])
                continue
            runs = filling.get(sort := (task.kind, frame.get("key")))
            if runs is None or len(runs) == (task._policy.chunk or 1):
                calls.append(runs := [])
                filling[sort] = runs
            runs.append(Run(frame, task))
        for runs in calls:
            if (error := self._attempt(runs)) is not None and self._raise_errors:
                self._sql("pgrondo.release($1::bigint)", self._lease)
                raise error
        return sum(map(len, calls))

    def _attempt(self, runs: list[Run]) -> BaseException | None:
        """Run one job or one chunk, and record how it ended. Returns its first failure."""
        call, work = start(runs, self)
        error: BaseException | None = None
        try:
            with self._host.around():
                result = work()
                result = self._host.awaiter(result) if inspect.iscoroutine(result) else result
            outcomes = _returned(call, result)
        except (Exception, Interrupt, BaseExceptionGroup) as caught:
            error = caught
            outcomes = _raised(call, unwrap(caught))
        finally:
            call.is_over = True
        try:
            for outcome in outcomes.splitlines():
                self._finish(outcome)
        except Exception as refusal:
            # If the task broke the test's transaction, its error is the one to see.
            raise refusal from error
        errors = [error, *(run.ending[1] for run in runs if run.ending is not None)]
        return next((each for each in errors if each is not None and is_failure(call, each)), None)

    def _finish(self, outcome: bytes) -> None:
        fields = loads(outcome.decode())
        fields["outcome"] = fields.pop("type")
        if self._skip_delays:
            fields.pop("scope", None)
        self._request("finish", fields.pop("id"), dumps(fields, "the outcome"))

    def _request(self, type: str, id: int, fields: str) -> Any:
        with self._turn:
            return run(self._conn, request(self._app.schema, self._lease, type, id, fields))

    def ask(self, type: str, id: int, fields: str, deliver: Deliver | None) -> None:
        if type not in requests():
            return
        if type == "sleep" and self._skip_delays:
            # Stored as over, so that a later drain does not sleep when it replays the job.
            self._request(type, id, dumps({**loads(fields), "duration": 0}, "a sleep"))
            value = 0
        else:
            value = self._request(type, id, fields)
        if deliver is not None:
            deliver({"value": value})
