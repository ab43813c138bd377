"""Runs a statement on whatever the caller holds, inside the caller's transaction.

No driver is imported before one of its objects arrives. A connection or a session is never
committed here; a pool or an engine lends a connection for one transaction.
"""

import inspect
from collections.abc import Awaitable, Callable, Coroutine, Mapping
from functools import lru_cache, update_wrapper
from time import monotonic
from typing import (
    Any,
    Concatenate,
    Generic,
    NamedTuple,
    ParamSpec,
    Protocol,
    TypeVar,
    overload,
)

from ._statement import Statement, Style

P = ParamSpec("P")
T = TypeVar("T")
Pending = Coroutine[Any, Any, T]


class _AsyncContextManager(Protocol):
    def __aenter__(self) -> Awaitable[Any]: ...


class _AsyncCommitter(Protocol):
    async def commit(self) -> None: ...


class _Asyncpg(Protocol):
    @property
    def fetchval(self) -> Any: ...


class _AsyncEngine(Protocol):
    @property
    def sync_engine(self) -> Any: ...


class _HasCursor(Protocol):
    @property
    def cursor(self) -> Any: ...


class _HasConnection(Protocol):
    @property
    def connection(self) -> Any: ...


class _Engine(Protocol):
    @property
    def raw_connection(self) -> Any: ...


class _Ours(Protocol):
    def _record(self, statement: Statement[Any]) -> str: ...


class _OursAsync(Protocol):
    async def _later(self, statement: Statement[Any]) -> Any: ...


# No driver need be installed, so each is known by a member that it has. Async ones have some of
# the sync ones' members too, so an overload for `AsyncConnection` must come first.
Connection = _HasCursor | _HasConnection | _Engine | _Ours
"""A connection, cursor, session, pool or engine that is not async."""
AsyncConnection = _AsyncContextManager | _AsyncCommitter | _Asyncpg | _AsyncEngine | _OursAsync
"""One that is async: calls on it return a coroutine."""


class Driver(NamedTuple):
    fetch: Callable[[Any, Statement[Any]], Any]
    is_async: bool
    owns_transaction: bool = False
    behind: Callable[[Any], object] | None = None
    """For a proxy: the connection that it stands for in this thread or asyncio task, or if it
    is async perhaps a coroutine for that."""


def _named(statement: Statement[Any]) -> dict[str, str | None]:
    return {f"p{n}": value for n, value in enumerate(statement.values(), 1)}


def _for_cursor(cursor: Any, statement: Statement[Any]) -> tuple[str, object]:
    raw = any(base.__name__ == "RawCursorMixin" for base in type(cursor).__mro__)
    style: Style = "dollar" if raw else "percent"
    return statement.sql(style), statement.values() if raw else _named(statement)


def _psycopg(conn: Any, statement: Statement[Any]) -> Any:
    from psycopg.rows import tuple_row

    with conn.cursor(row_factory=tuple_row) as cursor:
        return cursor.execute(*_for_cursor(cursor, statement)).fetchone()[0]


async def _psycopg_async(conn: Any, statement: Statement[Any]) -> Any:
    from psycopg.rows import tuple_row

    async with conn.cursor(row_factory=tuple_row) as cursor:
        await cursor.execute(*_for_cursor(cursor, statement))
        return (await cursor.fetchone())[0]


def _psycopg_pool(pool: Any, statement: Statement[Any]) -> Any:
    with pool.connection() as conn:
        return _psycopg(conn, statement)


async def _psycopg_async_pool(pool: Any, statement: Statement[Any]) -> Any:
    async with pool.connection() as conn:
        return await _psycopg_async(conn, statement)


def _dbapi(conn: Any, statement: Statement[Any]) -> Any:
    with conn.cursor() as cursor:
        cursor.execute(statement.sql("percent"), _named(statement))
        found = cursor.fetchone()
    return found["answer"] if isinstance(found, Mapping) else found[0]


def _asyncpg(conn: Any, statement: Statement[Any]) -> Any:
    return conn.fetchval(statement.sql("dollar"), *statement.values())


def _sqlalchemy(conn: Any, statement: Statement[Any]) -> Any:
    from sqlalchemy import text

    return conn.scalar(text(statement.sql("colon")), _named(statement))


def _sqlalchemy_session(session: Any, statement: Statement[Any]) -> Any:
    from sqlalchemy import text
    from sqlalchemy.exc import UnboundExecutionError

    query, chosen = text(statement.sql("colon")), None
    sync = getattr(session, "sync_session", session)
    if sync.bind is None:
        try:
            sync.get_bind(clause=query)
        except UnboundExecutionError:
            chosen = {"bind": _only_bind(sync)}
    return session.scalar(query, _named(statement), bind_arguments=chosen)


def _only_bind(session: Any) -> object:
    """`Session(binds=...)` chooses a database by table, and our statements name none."""
    # The attribute is private before SQLAlchemy 2.1.
    binds = session.binds if hasattr(session, "binds") else session._Session__binds
    found = {bind for bind in binds.values() if bind.dialect.name == "postgresql"}
    if len(found) != 1:
        raise TypeError(
            f"this session is bound to {len(found)} PostgreSQL databases, so say which one holds "
            "the queue: pass session.connection(bind_arguments={'mapper': Model})"
        )
    return found.pop()


def _scoped(is_async: bool) -> Driver:
    def fetch(scoped: Any, statement: Statement[Any]) -> Any:
        return _sqlalchemy_session(scoped(), statement)

    return Driver(fetch, is_async, behind=lambda scoped: scoped())


def _sqlalchemy_engine(engine: Any, statement: Statement[Any]) -> Any:
    with engine.begin() as conn:
        return _sqlalchemy(conn, statement)


async def _sqlalchemy_async_engine(engine: Any, statement: Statement[Any]) -> Any:
    async with engine.begin() as conn:
        return await _sqlalchemy(conn, statement)


def _through_connection(fetch: Callable[[Any, Statement[Any]], Any], is_async: bool) -> Driver:
    return Driver(lambda held, statement: fetch(held.connection, statement), is_async)


_DRIVERS = {
    "psycopg.Connection": Driver(_psycopg, False),
    "psycopg.Cursor": _through_connection(_psycopg, False),
    "psycopg.Transaction": _through_connection(_psycopg, False),
    "psycopg.AsyncConnection": Driver(_psycopg_async, True),
    "psycopg.AsyncCursor": _through_connection(_psycopg_async, True),
    "psycopg.AsyncTransaction": _through_connection(_psycopg_async, True),
    "psycopg_pool.ConnectionPool": Driver(_psycopg_pool, False, True),
    "psycopg_pool.AsyncConnectionPool": Driver(_psycopg_async_pool, True, True),
    "psycopg2.connection": Driver(_dbapi, False),
    "psycopg2.cursor": _through_connection(_dbapi, False),
    "asyncpg.Connection": Driver(_asyncpg, True),
    "asyncpg.PoolConnectionProxy": Driver(_asyncpg, True),
    "asyncpg.Pool": Driver(_asyncpg, True, True),
    "sqlalchemy.Connection": Driver(_sqlalchemy, False),
    "sqlalchemy.Session": Driver(_sqlalchemy_session, False),
    "sqlalchemy.scoped_session": _scoped(False),
    "sqlalchemy.Engine": Driver(_sqlalchemy_engine, False, True),
    "sqlalchemy.AsyncConnection": Driver(_sqlalchemy, True),
    "sqlalchemy.AsyncSession": Driver(_sqlalchemy_session, True),
    "sqlalchemy.async_scoped_session": _scoped(True),
    "sqlalchemy.AsyncEngine": Driver(_sqlalchemy_async_engine, True, True),
    "django.ConnectionProxy": Driver(_dbapi, False, behind=lambda it: it._connections[it._alias]),
    "django.BaseDatabaseWrapper": Driver(_dbapi, False),
    "django.CursorWrapper": Driver(lambda cursor, statement: _dbapi(cursor.db, statement), False),
    "pgrondo.Recorder": Driver(lambda recorder, statement: recorder._record(statement), False),
    "pgrondo.AsyncRecorder": Driver(lambda recorder, statement: recorder._later(statement), True),
    "pgrondo.AsyncDjango": Driver(
        lambda django, statement: django._later(statement),
        True,
        behind=lambda django: django._for_waiting(),
    ),
}


@lru_cache(maxsize=128)
def _driver_of(kind: type) -> Driver | None:
    for base in kind.__mro__:
        if found := _DRIVERS.get(f"{base.__module__.partition('.')[0]}.{base.__name__}"):
            return found
    return None


def is_connection(value: object) -> bool:
    kind: type = value.__class__
    return _driver_of(kind) is not None


def driver(conn: object) -> Driver:
    kind: type = conn.__class__
    if (found := _driver_of(kind)) is None:
        raise TypeError(
            "the first argument must be a connection, session or pool of psycopg, asyncpg, "
            f"SQLAlchemy or Django, not {kind.__qualname__}"
        )
    return found


def behind_proxy(conn: object) -> object:
    behind = driver(conn).behind
    return conn if behind is None else behind(conn)


# Checking the schema's version adds about a tenth to an enqueue, so a connection does it in its
# first statement and then once a second. Some drivers' objects can be neither hashed nor weakly
# referred to, so they go by id. One that gets a dead one's id is checked at most that second late.
_CHECK_EVERY, _MOST_REMEMBERED = 1.0, 1000
_check_due: dict[tuple[int, str], float] = {}


def _with_check_if_due(conn: object, statement: Statement[T]) -> Statement[T]:
    if monotonic() < _check_due.get((id(conn), statement.schema), 0.0):
        return statement
    return statement._replace(checks_version=True)


def _answer(conn: object, statement: Statement[T], text: str | None) -> T | Statement[T]:
    if statement.checks_version:
        if len(_check_due) >= _MOST_REMEMBERED:
            _check_due.clear()
        _check_due[id(conn), statement.schema] = monotonic() + _CHECK_EVERY
    return statement.answer(text)


def run(conn: object, statement: Statement[Any]) -> Any:
    """The statement's outcome, or on an async driver a coroutine for it."""
    fetch, is_async, _, _ = driver(conn)
    if is_async:
        return _run_async(conn, statement)
    step: Any = statement
    while isinstance(step, Statement):
        step = _with_check_if_due(conn, step)
        step = _answer(conn, step, fetch(conn, step))
    return step


async def _run_async(conn: object, step: Any) -> Any:
    while isinstance(step, Statement):
        step = _with_check_if_due(conn, step)
        step = _answer(conn, step, await driver(conn).fetch(conn, step))
    return step


class BoundOperation(Protocol[P, T]):  # type: ignore[misc]
    @overload
    def __call__(
        self, conn: AsyncConnection, /, *args: P.args, **kwargs: P.kwargs
    ) -> Pending[T]: ...
    @overload
    def __call__(self, conn: Connection, /, *args: P.args, **kwargs: P.kwargs) -> T: ...


class DefaultedOperation(Protocol[P, T]):  # type: ignore[misc]
    @overload
    def __call__(
        self, conn: AsyncConnection, /, *args: P.args, **kwargs: P.kwargs
    ) -> Pending[T]: ...
    @overload
    def __call__(self, conn: Connection, /, *args: P.args, **kwargs: P.kwargs) -> T: ...
    @overload
    def __call__(self, /, *args: P.args, **kwargs: P.kwargs) -> T: ...


class HasDefaultConnection:
    """An app or a task whose calls may leave the connection out."""

    def _default_connection(self) -> object:
        raise NotImplementedError


def with_connection(owner: object, args: tuple[Any, ...]) -> tuple[Any, ...]:
    """A call's positional arguments, of which the first is a connection."""
    if isinstance(owner, HasDefaultConnection) and not (args and is_connection(args[0])):
        return (owner._default_connection(), *args)
    if not args:
        raise TypeError("the first argument must be a connection, session or pool")
    return args


class operation(Generic[P, T]):
    """Turns a method that builds a statement into one that takes a connection first and runs it."""

    def __init__(self, build: Callable[Concatenate[Any, P], Statement[T]]) -> None:
        def method(owner: object, /, *args: Any, **kwargs: Any) -> Any:
            conn, *rest = with_connection(owner, args)
            return run(conn, build(owner, *rest, **kwargs))

        signature = inspect.signature(build)
        owner, *rest = signature.parameters.values()
        first = [inspect.Parameter(name, owner.POSITIONAL_ONLY) for name in ("self", "conn")]
        update_wrapper(method, build)
        self._method: Any = method
        vars(method)["__signature__"] = inspect.Signature([*first, *rest])

    @overload
    def __get__(
        self, owner: HasDefaultConnection, kind: type | None = None
    ) -> DefaultedOperation[P, T]: ...
    @overload
    def __get__(self, owner: object, kind: type | None = None) -> BoundOperation[P, T]: ...
    def __get__(self, owner: object, kind: type | None = None) -> Any:
        return self._method.__get__(owner, kind)
