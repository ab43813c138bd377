"""Django's connection, for async code."""

import asyncio
import os
import queue
import threading
from concurrent.futures import Future
from functools import cache
from typing import Any

from asgiref.sync import sync_to_async

from .._drivers import driver
from .._frameworks import close_django_connections
from .._statement import Statement
from ._app import app

# Longer than any pause between polls. Shorter than the 5 s for which DROP DATABASE waits for a
# session to leave, as it must when a test run ends.
_KEEP_IDLE = 1.0

Polls = queue.SimpleQueue[tuple[Statement[Any], Future[Any]]]


def _fetch(statement: Statement[Any]) -> Any:
    connection = app._default_connection()
    return driver(connection).fetch(connection, statement)


class AsyncDjango:
    """Makes each call where Django's async queries are made, on the queue's database."""

    async def _later(self, statement: Statement[Any]) -> Any:
        return await sync_to_async(_fetch)(statement)

    async def _for_waiting(self) -> "AsyncDjango":
        """Under ASGI each request has a connection of its own, and keeps it until it ends. So those
        who wait share another, unless they are in a transaction, which it could not see into."""
        is_atomic = await sync_to_async(lambda: app._default_connection().in_atomic_block)()
        return AsyncDjango() if is_atomic else _SHARED


class _Shared(AsyncDjango):
    async def _later(self, statement: Statement[Any]) -> Any:
        answer: Future[Any] = Future()
        _polls(os.getpid()).put((statement, answer))
        return await asyncio.wrap_future(answer)


@cache
def _polls(_pid: int) -> Polls:
    """By process, since a fork has none of its parent's threads."""
    polls = Polls()
    threading.Thread(target=_answer, args=[polls], name="pgrondo-waits", daemon=True).start()
    return polls


def _answer(polls: Polls) -> None:
    while True:
        try:
            statement, answer = polls.get(timeout=_KEEP_IDLE)
        except queue.Empty:
            close_django_connections()
            statement, answer = polls.get()
        if answer.set_running_or_notify_cancel():
            try:
                answer.set_result(_fetch(statement))
            except Exception as error:
                answer.set_exception(error)
                # It may have been lost, and Django replaces only one that is closed.
                close_django_connections()


_SHARED = _Shared()
aconnection = AsyncDjango()
