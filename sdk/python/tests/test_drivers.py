"""With every driver, a job commits and rolls back with the caller's own transaction."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager, closing, contextmanager, suppress

import asyncpg
import django
import psycopg
import psycopg2.extras
import psycopg_pool
import pytest
import sqlalchemy.ext.asyncio
import sqlalchemy.orm
from kit.waiting import PATIENCE, wait_until
from pgrondo import _polling
from pgrondo.testing import drain, enqueued
from psycopg.conninfo import conninfo_to_dict
from psycopg.rows import dict_row

NAME = "100% 'a' :p1 $1 \\ 😀"
ORDERS, CACHE = (sqlalchemy.Table(name, sqlalchemy.MetaData()) for name in ("orders", "cache"))


class Undo(Exception):
    pass


def engine_url(url, driver):
    return sqlalchemy.make_url(url).set(drivername=f"postgresql+{driver}")


@contextmanager
def psycopg_with_dict_rows(url):
    with psycopg.connect(url, row_factory=dict_row) as conn:
        yield conn


@contextmanager
def psycopg_raw_cursor(url):
    with psycopg.connect(url, cursor_factory=psycopg.RawCursor) as conn, conn.cursor() as cursor:
        yield cursor


@contextmanager
def psycopg_transaction(url):
    with psycopg.connect(url, autocommit=True) as conn, conn.transaction() as transaction:
        yield transaction


@contextmanager
def psycopg2_connection(url):
    with (
        closing(psycopg2.connect(url, cursor_factory=psycopg2.extras.RealDictCursor)) as conn,
        conn,
    ):
        yield conn


@contextmanager
def sqlalchemy_connection(url):
    with sqlalchemy.create_engine(
        engine_url(url, "psycopg"), poolclass=sqlalchemy.NullPool
    ).begin() as conn:
        yield conn


@contextmanager
def sqlalchemy_session(url):
    engine = sqlalchemy.create_engine(engine_url(url, "psycopg2"), poolclass=sqlalchemy.NullPool)
    with sqlalchemy.orm.sessionmaker(engine).begin() as session:
        yield session


@contextmanager
def sqlalchemy_session_with_binds(url):
    engine = sqlalchemy.create_engine(engine_url(url, "psycopg"), poolclass=sqlalchemy.NullPool)
    binds = {ORDERS: engine, CACHE: sqlalchemy.create_engine("sqlite://")}
    session = sqlalchemy.orm.scoped_session(sqlalchemy.orm.sessionmaker(binds=binds))
    with session(), session.begin():
        yield session


@contextmanager
def django_atomic(url):
    from django.conf import settings
    from django.db import connection, transaction

    if not settings.configured:
        options = conninfo_to_dict(url)
        database = {"ENGINE": "django.db.backends.postgresql", "NAME": options.pop("dbname")}
        settings.configure(DATABASES={"default": {**database, "OPTIONS": options}})
        django.setup()
    with closing(connection), transaction.atomic():
        yield connection


@asynccontextmanager
async def psycopg_async(url):
    async with await psycopg.AsyncConnection.connect(url) as conn:
        yield conn


@asynccontextmanager
async def asyncpg_pooled(url):
    async with asyncpg.create_pool(url, min_size=1) as pool, pool.acquire() as conn:
        await conn.set_type_codec("jsonb", encoder=repr, decoder=len, schema="pg_catalog")
        async with conn.transaction():
            yield conn


@asynccontextmanager
async def sqlalchemy_async_session(url):
    engine = async_engine(url, "asyncpg")
    async with sqlalchemy.ext.asyncio.async_sessionmaker(engine).begin() as session:
        yield session


@asynccontextmanager
async def sqlalchemy_async_session_with_binds(url):
    binds = {ORDERS: async_engine(url, "asyncpg")}
    async with sqlalchemy.ext.asyncio.async_sessionmaker(binds=binds).begin() as session:
        yield session


@asynccontextmanager
async def sqlalchemy_async_connection(url):
    async with async_engine(url, "psycopg").begin() as conn:
        yield conn


def async_engine(url, driver):
    create = sqlalchemy.ext.asyncio.create_async_engine
    return create(engine_url(url, driver), poolclass=sqlalchemy.NullPool)


def names(app, conn, queue):
    return [job.args["name"] for job in enqueued(app, conn, queue=queue)]


@pytest.mark.parametrize(
    "transaction",
    [
        psycopg_with_dict_rows,
        psycopg_raw_cursor,
        psycopg_transaction,
        psycopg2_connection,
        sqlalchemy_connection,
        sqlalchemy_session,
        sqlalchemy_session_with_binds,
        django_atomic,
    ],
)
def test_a_job_shares_the_fate_of_a_sync_transaction(url, conn, app, greet, queue, transaction):
    with suppress(Undo), transaction(url) as mine:
        greet.enqueue(mine, name="undone")
        raise Undo
    with transaction(url) as mine:
        id = greet.enqueue(mine, name=NAME)
        greet.enqueue_many(mine, [{"name": "Bo"}])
        assert app.job(mine, id).args == {"name": NAME}
        assert app.job(conn, id) is None
    assert names(app, conn, queue) == [NAME, "Bo"]


@pytest.mark.parametrize(
    "transaction",
    [
        psycopg_async,
        asyncpg_pooled,
        sqlalchemy_async_session,
        sqlalchemy_async_session_with_binds,
        sqlalchemy_async_connection,
    ],
)
def test_a_job_shares_the_fate_of_an_async_transaction(url, conn, app, greet, queue, transaction):
    async def main():
        with suppress(Undo):
            async with transaction(url) as mine:
                await greet.enqueue(mine, name="undone")
                raise Undo
        async with transaction(url) as mine:
            id = await greet.enqueue(mine, name=NAME)
            await greet.enqueue_many(mine, [{"name": "Bo"}])
            assert (await app.job(mine, id)).args == {"name": NAME}
            assert app.job(conn, id) is None

    asyncio.run(main())
    assert names(app, conn, queue) == [NAME, "Bo"]


def test_a_pool_or_an_engine_commits_at_once(url, conn, app, greet, queue):
    async def main():
        async with asyncpg.create_pool(url, min_size=1) as pool:
            await greet.enqueue(pool, name="c")
        async with psycopg_pool.AsyncConnectionPool(url, min_size=1, open=False) as pool:
            await greet.enqueue(pool, name="d")
        await greet.enqueue(async_engine(url, "asyncpg"), name="e")

    with psycopg_pool.ConnectionPool(url, min_size=1, open=False) as pool:
        greet.enqueue(pool, name="a")
    engine = sqlalchemy.create_engine(engine_url(url, "psycopg"), poolclass=sqlalchemy.NullPool)
    greet.enqueue(engine, name="b")
    asyncio.run(main())
    assert sorted(names(app, conn, queue)) == list("abcde")


def test_a_forgotten_connection_is_named_as_the_mistake(greet):
    with pytest.raises(TypeError, match=r"must be a connection.*not str"):
        greet.enqueue("postgres://localhost", name="Ada")


def test_a_session_of_two_databases_is_asked_which(url, greet):
    one, two = (sqlalchemy.create_engine(engine_url(url, "psycopg")) for _ in range(2))
    with pytest.raises(TypeError, match=r"bound to 2 PostgreSQL.*session\.connection\("):
        greet.enqueue(sqlalchemy.orm.Session(binds={ORDERS: one, CACHE: two}), name="Ada")


@contextmanager
def sqlalchemy_scoped_session(url, made={}):  # noqa: B006
    engine = sqlalchemy.create_engine(engine_url(url, "psycopg"), poolclass=sqlalchemy.NullPool)
    scoped = sqlalchemy.orm.scoped_session(sqlalchemy.orm.sessionmaker(engine))
    session = made.setdefault(url, scoped)
    with session(), session.begin():
        yield session


@pytest.mark.parametrize("transaction", [django_atomic, sqlalchemy_scoped_session])
def test_threads_behind_one_proxy_are_each_judged_by_their_own_transaction(
    url, conn, app, greet, transaction
):
    def innocent():
        with transaction(url) as mine:
            return app.wait(mine, id, PATIENCE)

    id = greet.enqueue(conn, "Ada")
    with ThreadPoolExecutor(1) as thread, transaction(url) as mine:
        waiting = thread.submit(innocent)
        (group,) = wait_until("the thread waits", lambda: list(_polling._groups.values()))
        with pytest.raises(RuntimeError, match="commit before you wait"):
            app.wait(mine, greet.enqueue(mine, "Bo"))
        was_blamed = group.writing
        drain(app, conn)
        assert (was_blamed, waiting.result()) == (False, "Hello, Ada!")
