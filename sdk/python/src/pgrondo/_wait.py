"""Awaits results and follows feeds, on a sync or an async connection."""

import time
from collections.abc import AsyncIterator, Callable, Iterable, Iterator
from typing import Any

from ._drivers import driver
from ._polling import Follower, Row, Waiter, until_news, until_news_async
from ._values import seconds
from .errors import Duration, JobFailed
from .records import FeedEntry, each

Decode = Callable[[str, Any], Any]


def _deadline(timeout: Duration | None) -> float:
    return float("inf") if timeout is None else time.monotonic() + seconds(timeout)


def _unknown(id: int) -> LookupError:
    return LookupError(f"job {id} is unknown, or past the retention")


def _failure(row: Row) -> Exception | None:
    if row["state"] is None:
        return _unknown(row["id"])
    return None if row["state"] == "completed" else JobFailed(row["id"], row["state"], row["error"])


def results(
    schema: str,
    conn: object,
    ids: Iterable[int],
    timeout: Duration | None,
    *,
    decode: Decode | None,
    return_exceptions: bool = False,
    shape: Callable[[list[Any]], Any] = list,
) -> Any:
    """`shape` of the jobs' results, or a coroutine for it. `decode` takes a kind and a result."""
    listed, deadline = [int(id) for id in ids], _deadline(timeout)
    waiter = Waiter(listed, until_failure=not return_exceptions, wants_kinds=decode is not None)

    def outcome(row: Row) -> Any:
        if failure := _failure(row):
            if return_exceptions:
                return failure
            raise failure
        kind = row.get("kind")
        return decode(kind, row["result"]) if decode and kind else row["result"]

    def outcomes() -> Any:
        return shape([outcome(waiter.ended[id]) for id in listed if id in waiter.ended])

    async def later() -> Any:
        await until_news_async(schema, conn, waiter, deadline)
        return outcomes()

    if driver(conn).is_async:
        return later()
    until_news(schema, conn, waiter, deadline)
    return outcomes()


def watch(
    schema: str, conn: object, id: int, after: int, timeout: Duration | None
) -> Iterator[FeedEntry] | AsyncIterator[FeedEntry]:
    if after < 0:
        raise ValueError(f"after is the seq of an entry, or 0 for the whole feed, not {after}")
    follower, deadline = Follower(id, after), _deadline(timeout)

    def take() -> list[FeedEntry]:
        if follower.is_over and follower.ended[id]["state"] is None:
            raise _unknown(id)
        follower.has_news = False
        return each(FeedEntry)(follower.entries)

    def check_time() -> None:
        # A job that keeps emitting never leaves its follower waiting.
        if follower.pending and not follower.is_new and time.monotonic() >= deadline:
            raise TimeoutError(f"job {id} did not end in time")

    # A follower is in its connection's group only while it waits. So a slow reader has one page in
    # memory, and one that is abandoned leaves nothing behind.
    def entries() -> Iterator[FeedEntry]:
        while not follower.is_over:
            check_time()
            until_news(schema, conn, follower, deadline)
            yield from take()

    async def entries_async() -> AsyncIterator[FeedEntry]:
        while not follower.is_over:
            check_time()
            await until_news_async(schema, conn, follower, deadline)
            for entry in take():
                yield entry

    return entries_async() if driver(conn).is_async else entries()
