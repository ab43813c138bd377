"""Treats a job as a web framework treats a request, for whichever of them the program has imported.

Django's connections are checked before the job and cleaned after it. A SQLAlchemy transaction that
the job began and left open is rolled back, or the next job on that session would commit it.
"""

import asyncio
import gc
import logging
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from contextvars import ContextVar
from functools import cache
from typing import Any

from ._attempt import Run

_log = logging.getLogger("pgrondo")
_request: ContextVar["Request | AsyncRequest"] = ContextVar("pgrondo.request")
_warned_kinds: set[str] = set()


def in_use() -> bool:
    return "django.db" in sys.modules or "sqlalchemy.orm" in sys.modules


def _django_connections() -> list[Any]:
    """Those of this thread."""
    # Another thread may be halfway through the import.
    handler = getattr(sys.modules.get("django.db"), "connections", None)
    if handler is None or not sys.modules["django.conf"].settings.configured:
        return []
    connections: list[Any] = handler.all(initialized_only=True)
    return connections


def for_any_thread(database: object) -> object:
    """Django's connection serves only its own thread, but a proxy of its alias serves each."""
    base = sys.modules.get("django.db.backends.base.base")
    wrapper: Any = getattr(base, "BaseDatabaseWrapper", ())
    if not isinstance(database, wrapper):
        return database
    from django.db import connections
    from django.utils.connection import ConnectionProxy

    return ConnectionProxy(connections, database.alias)


@cache
def _watch_django() -> threading.local:
    """Lists each thread's open connections, since asking Django costs more than a quick job."""
    from django.db.backends.signals import connection_created

    threads = threading.local()

    def on_connect(connection: Any, **_: object) -> None:
        if hasattr(threads, "open"):
            threads.open.add(connection)

    connection_created.connect(on_connect, weak=False)
    return threads


def _open_in_django() -> set[Any]:
    if "django.db" not in sys.modules:
        return set()
    threads = _watch_django()
    if not hasattr(threads, "open"):
        threads.open = set(_django_connections())
    connections: set[Any] = threads.open
    return connections


def _close_old(connections: set[Any]) -> None:
    for connection in list(connections):
        # With DEBUG it would grow for as long as the child lives.
        connection.queries_log.clear()
        _tidy(connection.close_if_unusable_or_obsolete)
        if connection.connection is None:
            connections.discard(connection)


def note_step(run: Run, name: str) -> None:
    """A step is stored on another connection, so no transaction of the task's can take it back."""
    if (
        run.is_request
        and run.task.kind not in _warned_kinds
        and any(connection.in_atomic_block for connection in _open_in_django())
    ):
        _warned_kinds.add(run.task.kind)
        _log.warning(
            "step %r of %s runs inside atomic(). A failure, a sleep or a wait rolls back what it "
            "writes, but later runs still skip it: put atomic() inside the step",
            name,
            run.task.kind,
        )


def _tidy(clean: Callable[[], object]) -> None:
    # The job's work is done, so a connection that cannot be cleaned must not make it run again.
    try:
        clean()
    except Exception:
        _log.exception("could not clean a database connection between jobs")


def close_django_connections() -> None:
    for connection in _django_connections():
        _tidy(connection.close)


@cache
def _watch_sessions() -> None:
    from sqlalchemy import event, orm

    def on_begin(session: Any, transaction: Any) -> None:
        request = _request.get(None)
        # What the job left running in the background has its context, but is not ours to end.
        if request is not None and transaction.parent is None and request.owner == _owner():
            request.sessions[session] = None

    event.listen(orm.Session, "after_transaction_create", on_begin)


def _owner() -> object:
    with suppress(RuntimeError):
        return asyncio.current_task()
    return threading.get_ident()


class Request:
    """Around code on a thread."""

    def __init__(self, run: Run) -> None:
        self._is_ours, self._in_view = run.is_request, False
        self.owner: object = threading.get_ident()
        self.sessions: dict[Any, None] = {}

    def __enter__(self) -> None:
        if not self._is_ours:
            return
        if connections := _open_in_django():
            # A view that calls the HTTP handler inside `atomic()` keeps its transaction.
            self._in_view = any(connection.in_atomic_block for connection in connections)
            if not self._in_view:
                _close_old(connections)
        if "sqlalchemy.orm" in sys.modules:
            _watch_sessions()
            _request.set(self)

    def __exit__(self, *_: object) -> None:
        if not self._is_ours:
            return
        for session in list(self.sessions):
            if session.in_transaction():
                _tidy(session.rollback)
        if not self._in_view and (connections := _open_in_django()):
            _close_old(connections)


class AsyncRequest:
    """Around code in an asyncio task.

    As under Django's ASGI handler, the job's `sync_to_async` calls get a thread of their own, and
    so connections of their own, which end with the job.
    """

    def __init__(self, run: Run) -> None:
        self._is_ours = run.is_request
        self._scope: Any = None
        self.owner: object = None
        self.sessions: dict[Any, None] = {}

    async def __aenter__(self) -> None:
        if not self._is_ours:
            return
        if "django.db" in sys.modules:
            self._scope = _asgiref().ThreadSensitiveContext()
            await self._scope.__aenter__()
        if "sqlalchemy.orm" in sys.modules:
            _watch_sessions()
            self.owner = asyncio.current_task()
            _request.set(self)

    async def __aexit__(self, *_: object) -> None:
        for session in list(self.sessions):
            if session.in_transaction():
                from sqlalchemy.util import concurrency

                if "sqlalchemy.ext.asyncio" in sys.modules:
                    # This is how an AsyncSession calls the session that it wraps.
                    await concurrency.greenlet_spawn(_tidy, session.rollback)
                else:
                    _tidy(session.rollback)
        if self._scope is not None:
            # Asked first, since a job that made no such call should not start a thread now.
            if self._scope in _asgiref().SyncToAsync.context_to_thread_executor:
                await _asgiref().sync_to_async(close_django_connections)()
            await self._scope.__aexit__(None, None, None)


@cache
def _asgiref() -> Any:
    from asgiref import sync

    return sync


def prepare_to_fork() -> list[str]:
    """Close the connections that their frameworks will open again. Names those that remain."""
    for connection in _django_connections():
        connection.close()
    if (postgresql := sys.modules.get("django.db.backends.postgresql.base")) is not None:
        pools = getattr(postgresql.DatabaseWrapper, "_connection_pools", {})
        while pools:
            pools.popitem()[1].close()
    # Neither SQLAlchemy nor the drivers keep a list of what is open.
    for engine in _instances([("sqlalchemy.engine", "Engine")]):
        if engine.dialect.name != "sqlite" and not engine.dialect.is_async:
            engine.dispose()
    if not _left_open():
        return []
    # What is open may be garbage. A collection is slow in a large application, so it comes last.
    gc.collect()
    return _left_open()


def _left_open() -> list[str]:
    drivers = [
        ("psycopg", "Connection"),
        ("psycopg", "AsyncConnection"),
        ("psycopg_pool", "ConnectionPool"),
        ("psycopg2.extensions", "connection"),
    ]
    kinds = {type(each) for each in _instances(drivers) if not each.closed}
    return sorted(f"{kind.__module__}.{kind.__name__}" for kind in kinds)


def _instances(classes: list[tuple[str, str]]) -> list[Any]:
    """Of these classes, each given by its module and name, if that module is imported."""
    kinds: set[Any] = {getattr(sys.modules.get(module), name, None) for module, name in classes}
    kinds.discard(None)
    while more := {sub for each in kinds for sub in each.__subclasses__()} - kinds:
        kinds |= more
    # `isinstance` would wake lazy objects, such as Django's.
    return [each for each in gc.get_objects() if type(each) in kinds] if kinds else []
