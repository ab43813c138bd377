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


def _fetch(alias: str, statement: Statement[Any]) -> Any:
    connection = app._connection(alias)
    return driver(connection).fetch(connection, statement)


class AsyncDjango:
    """Makes each call where Django's async queries are made, on the queue's database."""

    def __init__(self, alias: str | None = None) -> None:
        self._alias = alias

    async def _later(self, statement: Statement[Any]) -> Any:
        return await sync_to_async(lambda: _fetch(self._alias or app.database, statement))()

    async def _for_waiting(self) -> "AsyncDjango":
        """Under ASGI each request has a connection of its own, and keeps it until it ends. So those
        who wait share another, unless they are in a transaction, which it could not see into."""
        own = await sync_to_async(app._default_connection)()
        return AsyncDjango(own.alias) if own.in_atomic_block else _shared(own.alias)


class _Shared(AsyncDjango):
    _alias: str

    async def _later(self, statement: Statement[Any]) -> Any:
        answer: Future[Any] = Future()
        _polls(os.getpid(), self._alias).put((statement, answer))
        return await asyncio.wrap_future(answer)


@cache
def _shared(alias: str) -> _Shared:
    return _Shared(alias)


@cache
def _polls(_pid: int, alias: str) -> Polls:
    """By process, since a fork has none of its parent's threads. By database, so that one which
    stalls holds up no other."""
    polls = Polls()
    threading.Thread(target=_answer, args=[alias, polls], name="pgrondo-waits", daemon=True).start()
    return polls


def _answer(alias: str, polls: Polls) -> None:
    while True:
        try:
            statement, answer = polls.get(timeout=_KEEP_IDLE)
        except queue.Empty:
            close_django_connections()
            statement, answer = polls.get()
        if answer.set_running_or_notify_cancel():
            try:
                answer.set_result(_fetch(alias, statement))
            except Exception as error:
                answer.set_exception(error)
                # It may have been lost, and Django replaces only one that is closed.
                close_django_connections()


aconnection = AsyncDjango()
