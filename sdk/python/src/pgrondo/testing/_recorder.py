"""Connections that only remember what was enqueued on them."""

from collections.abc import Iterable, Mapping
from typing import Any

from .. import _enqueue
from .._enqueue import NewJob
from .._statement import Statement
from .._values import dumps, loads


class Recorder:
    """Stands in for a connection, and keeps what is enqueued on it in `jobs`.

    `published` has each topic and payload. It knows no subscriber, so those make no job.
    """

    def __init__(self) -> None:
        self.jobs: list[NewJob] = []
        self.published: list[tuple[str, Any]] = []

    def _add(self, spelt: Iterable[Mapping[str, Any]]) -> list[dict[str, Any]]:
        first = len(self.jobs) + 1
        for job in spelt:
            queue = {} if job["queue"] == "default" else {"queue": job["queue"]}
            self.jobs.append(NewJob(job["kind"], job["args"], job["options"] | queue))
        return [{"id": id, "duplicate": False} for id in range(first, len(self.jobs) + 1)]

    def _record(self, statement: Statement[Any]) -> str:
        params = [value or "" for value in statement.values()]
        if statement.expression in (_enqueue.MIXED, _enqueue.FOR_TENANTS):
            return dumps(self._add(loads(params[0])), "ids")
        if statement.expression == _enqueue.PUBLISH:
            self.published.append((params[0], loads(params[1])))
            return "[]"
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
