"""Awaits results. All who wait on one connection share one polling query.

There is no background thread or task: whichever waiter finds the next poll due makes it for
everyone, so nothing is left using the connection once the last waiter has returned.
"""

import asyncio
import threading
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from ._drivers import driver, run
from ._statement import Statement, rows
from ._values import seconds
from .errors import Duration, JobFailed

_FIRST_PAUSE, _LONGEST_PAUSE = 0.005, 0.25
_POLL = (
    "jsonb_build_object('writing', pg_current_xact_id_if_assigned() IS NOT NULL, 'ended', "
    + rows("SELECT * FROM pgrondo.results($1::bigint[])")
    + ")"
)


class _Group:
    """The waiters of one connection."""

    def __init__(self, schema: str) -> None:
        self.schema = schema
        self.waiters: Counter[int] = Counter()
        self.unseen: set[int] = set()
        self.ended: dict[int, dict[str, Any]] = {}
        self.writing = False
        self.pause = _FIRST_PAUSE
        self.due = 0.0
        self.turn = threading.Lock()
        self.async_turn = asyncio.Lock()

    def needs_poll(self, id: int) -> bool:
        return id not in self.ended and (id in self.unseen or time.monotonic() >= self.due)

    def poll(self) -> Statement[None]:
        with _lock:
            ids = [id for id in self.waiters if id not in self.ended]

        def note(answer: dict[str, Any]) -> None:
            with _lock:
                self.ended |= {r["id"]: r for r in answer["ended"] if r["id"] in self.waiters}
                self.unseen.difference_update(ids)
            self.writing = answer["writing"]
            self.due = time.monotonic() + self.pause
            self.pause = min(self.pause * 1.5, _LONGEST_PAUSE)

        return Statement(self.schema, _POLL, ("{" + ",".join(map(str, ids)) + "}",), note)

    def nap(self, id: int, deadline: float) -> float:
        if self.writing:
            raise RuntimeError(
                f"commit before you wait for job {id}: this transaction has written, "
                "and no worker sees its jobs until it ends"
            )
        now = time.monotonic()
        if now >= deadline:
            raise TimeoutError(f"job {id} did not end in time")
        return max(0.0, min(self.due, deadline) - now)

    def result(self, id: int) -> Any:
        found = self.ended[id]
        if found["state"] is None:
            raise LookupError(f"job {id} is unknown, or past the retention")
        if found["state"] != "completed":
            raise JobFailed(id, found["state"], found["error"])
        return found["result"]


_lock = threading.Lock()
_groups: dict[tuple[str, int], _Group] = {}


@contextmanager
def _join(schema: str, conn: object, job: int) -> Iterator[_Group]:
    key = (schema, id(conn))
    with _lock:
        group = _groups.get(key) or _groups.setdefault(key, _Group(schema))
        group.waiters[job] += 1
        group.unseen.add(job)
        group.pause = _FIRST_PAUSE
    try:
        yield group
    finally:
        with _lock:
            group.waiters[job] -= 1
            if not group.waiters[job]:
                del group.waiters[job]
                group.ended.pop(job, None)
                group.unseen.discard(job)
            if not group.waiters:
                del _groups[key]


def wait(schema: str, conn: object, id: int, timeout: Duration | None) -> Any:
    deadline = float("inf") if timeout is None else time.monotonic() + seconds(timeout)
    if driver(conn).is_async:
        return _wait_async(schema, conn, id, deadline)
    with _join(schema, conn, id) as group:
        while True:
            with group.turn:
                if group.needs_poll(id):
                    run(conn, group.poll())
            if id in group.ended:
                return group.result(id)
            time.sleep(group.nap(id, deadline))


async def _wait_async(schema: str, conn: object, id: int, deadline: float) -> Any:
    with _join(schema, conn, id) as group:
        while True:
            async with group.async_turn:
                if group.needs_poll(id):
                    poll = asyncio.ensure_future(run(conn, group.poll()))
                    try:
                        await asyncio.shield(poll)
                    finally:
                        # Cancelling a query can break the connection for the other waiters.
                        if not poll.done():
                            await asyncio.wait([poll])
            if id in group.ended:
                return group.result(id)
            await asyncio.sleep(group.nap(id, deadline))
