"""Helpers for an application's own tests. None of them needs a supervisor.

`Recorder` and `FakeJob` need no database either; `enqueued` and `drain` use the test's own.
"""

import asyncio
import inspect
import secrets
import uuid
from collections.abc import Iterable, Mapping, Sequence
from contextlib import closing
from dataclasses import asdict, dataclass, field
from importlib.resources import files
from typing import Any, ParamSpec, TypeVar, Unpack

from . import _enqueue
from ._attempt import Deliver, Run, completed, raised, unwrap
from ._drivers import Connection, driver, run
from ._enqueue import NewJob
from ._statement import Statement, as_is, rows
from ._values import dumps, loads
from .app import App
from .errors import Interrupt
from .options import Filter
from .records import Job, Parent
from .task import Task

__all__ = ["AsyncRecorder", "FakeJob", "Recorder", "drain", "enqueued"]

P = ParamSpec("P")
R = TypeVar("R")


class Recorder:
    """Stands in for a connection, and keeps what is enqueued on it in `jobs`."""

    def __init__(self) -> None:
        self.jobs: list[NewJob] = []

    def _add(self, spelt: Iterable[Mapping[str, Any]]) -> list[dict[str, Any]]:
        first = len(self.jobs) + 1
        for job in spelt:
            queue = {} if job["queue"] == "default" else {"queue": job["queue"]}
            self.jobs.append(NewJob(job["kind"], job["args"], job["options"] | queue))
        return [{"id": id, "duplicate": False} for id in range(first, len(self.jobs) + 1)]

    def _record(self, statement: Statement[Any]) -> str:
        params = [str(param) for param in statement.params]
        if statement.expression == _enqueue.MIXED:
            return dumps(self._add(loads(params[0])), "ids")
        if statement.expression not in (_enqueue.ONE, _enqueue.MANY):
            raise TypeError("a Recorder only takes enqueues: this call needs a database")
        single = statement.expression == _enqueue.ONE
        kind, args, queue, options = params
        shared = {"kind": kind, "queue": queue, "options": loads(options)}
        added = self._add({**shared, "args": a} for a in loads(f"[{args}]" if single else args))
        return dumps(added[0]["id"] if single else [job["id"] for job in added], "ids")


class AsyncRecorder(Recorder):
    """A `Recorder` for code that awaits its enqueues."""

    async def _later(self, statement: Statement[Any]) -> str:
        return self._record(statement)

    async def commit(self) -> None:
        """Does nothing."""


@dataclass(kw_only=True)
class FakeJob:
    """A job in memory. Set what the task should find, `run` it, and read what it did.

    Sleeps end at once, a signal that is not in `signals` times out, and `ctx.complete` does
    nothing. Steps and the checkpoint stay for the next `run`, as for a retry.
    """

    id: int = 1
    attempt: int = 1
    meta: dict[str, Any] = field(default_factory=dict)
    parents: Sequence[Parent] = ()
    signals: Mapping[str, Sequence[object]] = field(default_factory=dict)
    """The payloads sent under each name, in order."""
    stop_reason: str | None = None
    steps: dict[str, Any] = field(default_factory=dict)
    checkpoint: Any = None
    sleeps: dict[str, Any] = field(default_factory=dict)
    progress: list[tuple[float | None, str | None]] = field(default_factory=list)
    enqueued: Recorder = field(default_factory=Recorder)

    def run(self, task: Task[P, R], /, *args: P.args, **kwargs: P.kwargs) -> R:
        """Call the task as a worker would, its args passing through JSON. Await an async one."""
        job = task.job(*args, **kwargs)
        queue, options = _enqueue.split(job.options, {})
        frame = {
            "max_attempts": 20,
            **options,
            "id": self.id,
            "kind": job.kind,
            "queue": queue,
        }
        frame |= {
            "attempt": self.attempt,
            "meta": {**(options.get("meta") or {}), **self.meta},
        }
        attempt = Run(frame | {"args": loads(dumps(job.args, f"the args of {job.kind}"))}, task)
        attempt.stop_reason = self.stop_reason
        self.attempt += 1
        result: R = task._start(attempt, _Memory(self))
        return result


@dataclass
class _Memory:
    job: FakeJob

    def ask(self, type: str, id: int, fields: str, deliver: Deliver | None) -> None:
        value = self._answer(type, loads(fields))
        if deliver is not None:
            deliver({"value": loads(dumps(value, "a reply"))})

    def _answer(self, type: str, asked: dict[str, Any]) -> object:
        job, name = self.job, asked.get("name", "")
        match type:
            case "load_step":
                return {"found": name in job.steps, "result": job.steps.get(name)}
            case "save_step":
                return job.steps.setdefault(name, asked["result"])
            case "sleep":
                job.sleeps[name] = asked["duration"]
                return 0
            case "await_signal":
                sent = job.signals.get(name, ())
                if asked["nth"] > len(sent):
                    return {"status": "timed_out"}
                return {"status": "received", "payload": sent[asked["nth"] - 1]}
            case "load_checkpoint":
                return job.checkpoint
            case "save_checkpoint":
                job.checkpoint = asked["checkpoint"]
            case "parents":
                return [asdict(parent) for parent in job.parents]
            case "enqueue":
                return job.enqueued._add(asked["jobs"])
            case "progress":
                job.progress.append((asked["fraction"], asked["message"]))
        return None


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


# The SQL for each request, copied from sdk/contract.
_REQUESTS: dict[str, str] = loads((files(__package__) / "_requests.json").read_text())


@dataclass
class _Worker:
    """Does the supervisor's part for one job, on the test's connection."""

    schema: str
    conn: object
    lease: int = field(default_factory=lambda: secrets.randbits(63))

    def call(self, expression: str, *params: object) -> Any:
        return run(self.conn, Statement(self.schema, expression, params, as_is))

    def _request(self, type: str, id: int, fields: str) -> Any:
        given = "(SELECT $1::bigint, $2::bigint, $3::jsonb) given (lease, job, asked)"
        return self.call(f"(SELECT {_REQUESTS[type]} FROM {given})", self.lease, id, fields)

    def ask(self, type: str, id: int, fields: str, deliver: Deliver | None) -> None:
        if type not in _REQUESTS:
            return
        value = self._request(type, id, fields)
        if type == "isolate":
            value = {"lease": self.lease, "schema": self.schema}
        if deliver is not None:
            deliver({"value": value})

    def claim(self, queue: str) -> list[dict[str, Any]]:
        query = rows("SELECT * FROM pgrondo.claim($1, $2::uuid, $3::bigint, 1)")
        found: list[dict[str, Any]] = self.call(query, queue, uuid.uuid4(), self.lease)
        return [{**job, "queue": queue} for job in found]

    def finish(self, id: int, outcome: bytes) -> None:
        fields = loads(outcome.decode())
        fields["outcome"] = fields.pop("type")
        fields.pop("id", None)
        self._request("finish", id, dumps(fields, "the outcome"))


def drain(app: App, conn: object, *queues: str, raise_errors: bool = True) -> int:
    """Run every job that can start now, one by one in this process. Returns how many ran.

    `queues` defaults to those of the app's tasks. A task's exception is recorded as a worker
    would, and then raised, unless `raise_errors` is false.
    """
    _need_sync(conn)
    names = queues or sorted({t._options.get("queue") or "default" for t in app._tasks.values()})
    ran, idle_rounds = 0, 0
    with closing(asyncio.Runner()) as loop:
        # A claim that only settles keys or parents returns no job, but makes some ready.
        while idle_rounds < 3:
            idle_rounds += 1
            for queue in names:
                worker = _Worker(app.schema, conn)
                for job in worker.claim(queue)[:-1]:
                    ran += _run_claimed(app, worker, job, loop, raise_errors)
                    idle_rounds = 0
    return ran


def _run_claimed(
    app: App, worker: _Worker, job: dict[str, Any], loop: asyncio.Runner, strict: bool
) -> bool:
    if (task := app._tasks.get(job["kind"])) is None:
        worker.finish(job["id"], b'{"type":"unknown_kind","delay":60}')
        return False
    attempt = Run({"max_attempts": 20, **(job["options"] or {}), **job}, task)
    try:
        result = task._start(attempt, worker)
        outcome = completed(attempt, loop.run(result) if inspect.iscoroutine(result) else result)
    except (Exception, Interrupt, BaseExceptionGroup) as caught:
        error = unwrap(caught)
        worker.finish(attempt.id, raised(attempt, error))
        if strict and not isinstance(error, Interrupt):
            raise
    else:
        worker.finish(attempt.id, outcome)
    return True
