"""One polling query for all who wait on a connection, for results or for feeds.

There is no background thread or task: whichever waiter finds the next poll due makes it for
everyone, so nothing is left using the connection once the last waiter has returned.
"""

import asyncio
import inspect
import threading
import time
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

from ._drivers import behind_proxy, run
from ._statement import Statement, rows

Row = dict[str, Any]

_FIRST_PAUSE, _LONGEST_PAUSE = 0.005, 0.25
_SESSION = (
    "'writing', pg_current_xact_id_if_assigned() IS NOT NULL, 'snapshot_of', CASE WHEN "
    "current_setting('transaction_isolation') IN ('repeatable read', 'serializable') THEN now() END"
)
_KIND = ", CASE WHEN e.result IS NOT NULL THEN (SELECT kind FROM pgrondo.job(e.id)) END AS kind"
_FEEDS = ", 'entries', " + rows("SELECT * FROM pgrondo.feeds($2::bigint[], $3::bigint[])")


def _array(numbers: Iterable[int]) -> str:
    return "{" + ",".join(map(str, numbers)) + "}"


class Waiter:
    """Has news once all its jobs have ended, or with `until_failure` once one has failed."""

    def __init__(self, ids: Iterable[int], *, until_failure: bool, wants_kinds: bool) -> None:
        self.pending = set(ids)
        self.ended: dict[int, Row] = {}
        self.until_failure, self.wants_kinds = until_failure, wants_kinds
        self.has_news = not self.pending
        self.is_new = True

    def feed_cursor(self) -> tuple[int, int] | None:
        """The job whose feed this waiter reads, and the last entry that it has."""
        return None

    def note(self, ended: dict[int, Row], entries: dict[int, list[Row]]) -> None:
        failed = any(row["state"] != "completed" for row in self._take(ended))
        self.has_news = not self.pending or (failed and self.until_failure)

    def _take(self, ended: dict[int, Row]) -> list[Row]:
        found = {id: ended[id] for id in self.pending if id in ended}
        self.ended |= found
        self.pending.difference_update(found)
        return list(found.values())

    def subject(self) -> str:
        more = f" and {len(self.pending) - 1} more" if len(self.pending) > 1 else ""
        return f"job {min(self.pending or self.ended)}{more}"


class Follower(Waiter):
    """Has news when there are entries to take, or no more will come."""

    def __init__(self, id: int, after: int) -> None:
        super().__init__([id], until_failure=False, wants_kinds=False)
        self.id, self.after = id, after
        self.entries: list[Row] = []
        self.is_over = False

    def feed_cursor(self) -> tuple[int, int]:
        return self.id, self.after

    def note(self, ended: dict[int, Row], entries: dict[int, list[Row]]) -> None:
        # The page starts at the lowest cursor among this job's followers, so it may stop short of
        # ours. Only an empty page, read after the job was seen to end, shows that nothing is left.
        page = entries.get(self.id, [])
        self.is_over = not page and not self.pending
        self._take(ended)
        self.entries = [entry for entry in page if entry["seq"] > self.after]
        if self.entries:
            self.after = self.entries[-1]["seq"]
        self.has_news = self.is_over or bool(self.entries)


class _Group:
    """The waiters of one connection."""

    def __init__(self, schema: str) -> None:
        self.schema = schema
        self.waiters: set[Waiter] = set()
        self.writing = self.frozen = False
        self.snapshot_of: str | None = None
        self.pause = _FIRST_PAUSE
        self.due = 0.0
        self.turn = threading.Lock()
        self.async_turn = asyncio.Lock()

    def needs_poll(self, waiter: Waiter) -> bool:
        return not waiter.has_news and (waiter.is_new or time.monotonic() >= self.due)

    def poll(self) -> Statement[None]:
        with _lock:
            asking = [waiter for waiter in self.waiters if not waiter.has_news]
        started = time.monotonic()

        def note(answer: Row) -> None:
            ended = {row["id"]: row for row in answer["ended"]}
            entries: dict[int, list[Row]] = defaultdict(list)
            for entry in answer.get("entries", ()):
                entries[entry["id"]].append(entry)
            for waiter in asking:
                waiter.is_new = False
                waiter.note(ended, entries)
            self.writing = answer["writing"]
            # With autocommit or a pool each poll is a transaction, and has a snapshot of its own.
            self.frozen = self.snapshot_of is not None and self.snapshot_of == answer["snapshot_of"]
            self.snapshot_of = answer["snapshot_of"]
            if entries or any(waiter.ended for waiter in asking if waiter.feed_cursor()):
                self.pause = _FIRST_PAUSE
            # However many wait, the polls leave the connection idle half of the time.
            now = time.monotonic()
            self.due = now + max(self.pause, min(now - started, _LONGEST_PAUSE))
            self.pause = min(self.pause * 1.5, _LONGEST_PAUSE)

        kind = _KIND if any(waiter.wants_kinds for waiter in asking) else ""
        fields = _SESSION + ", 'ended', "
        fields += rows(f"SELECT e.*{kind} FROM pgrondo.results($1::bigint[]) e")
        params = [_array({id for waiter in asking for id in waiter.pending})]
        if cursors := [cursor for waiter in asking if (cursor := waiter.feed_cursor())]:
            fields += _FEEDS
            params += map(_array, zip(*cursors, strict=True))
        return Statement(self.schema, f"jsonb_build_object({fields})", tuple(params), note)

    def nap(self, waiter: Waiter, deadline: float) -> float:
        now = time.monotonic()
        # A follower whose job has ended only has the rest of the feed to read.
        if waiter.pending:
            if self.writing:
                raise RuntimeError(
                    f"commit before you wait for {waiter.subject()}: this transaction has written, "
                    "and no worker sees its jobs until it ends"
                )
            if self.frozen:
                raise RuntimeError(
                    f"this transaction can never see {waiter.subject()} end: above READ COMMITTED "
                    "it keeps its first snapshot. Wait on a pool, or with autocommit"
                )
            if now >= deadline:
                raise TimeoutError(f"{waiter.subject()} did not end in time")
            return max(0.0, min(self.due, deadline) - now)
        return max(0.0, self.due - now)


_lock = threading.Lock()
_groups: dict[tuple[object, ...], _Group] = {}


@contextmanager
def _join(schema: str, conn: object, waiter: Waiter, loop: object = None) -> Iterator[_Group]:
    key = (schema, id(conn), loop)
    with _lock:
        group = _groups.get(key) or _groups.setdefault(key, _Group(schema))
        group.waiters.add(waiter)
        if waiter.is_new:
            group.pause = _FIRST_PAUSE
    try:
        yield group
    finally:
        with _lock:
            group.waiters.remove(waiter)
            if not group.waiters:
                del _groups[key]


def until_news(schema: str, conn: object, waiter: Waiter, deadline: float) -> None:
    conn = behind_proxy(conn)
    with _join(schema, conn, waiter) as group:
        while True:
            with group.turn:
                if group.needs_poll(waiter):
                    run(conn, group.poll())
                if waiter.has_news:
                    return
                nap = group.nap(waiter, deadline)
            time.sleep(nap)


async def until_news_async(schema: str, conn: object, waiter: Waiter, deadline: float) -> None:
    if inspect.iscoroutine(conn := behind_proxy(conn)):
        conn = await conn
    with _join(schema, conn, waiter, asyncio.get_running_loop()) as group:
        while True:
            async with group.async_turn:
                if group.needs_poll(waiter):
                    poll = asyncio.ensure_future(run(conn, group.poll()))
                    try:
                        await asyncio.shield(poll)
                    finally:
                        # Cancelling a query can break the connection for the other waiters.
                        if not poll.done():
                            await asyncio.wait([poll])
            if waiter.has_news:
                return
            await asyncio.sleep(group.nap(waiter, deadline))
