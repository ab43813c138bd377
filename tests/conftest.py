"""Each test gets a database of its own, copied from one that has the schema."""

from concurrent.futures import ThreadPoolExecutor

import psycopg
import pytest
from engine import Session
from kit.database import name_of, scratch_database
from kit.programs import ROOT
from kit.server import private_server
from seeds import lasting_sessions, sessions  # noqa: F401

SQL = ROOT / "crates/pgrondo/sql"


@pytest.fixture(scope="session")
def server_url():
    """A server for this process alone, so that nothing but the present test runs on it.

    A database is not enough for a test that counts buffers, WAL or index entries. Transaction ids,
    catalog invalidations and checkpoints belong to the whole server: a neighbour's transaction is a
    hole that the next claim probes, its DDL empties our plan cache, and its checkpoint makes us log
    whole pages. Autovacuum and timed checkpoints would do the same.
    """
    quiet = {"autovacuum": "off", "checkpoint_timeout": "1d", "max_wal_size": "16GB"}
    needed = {"max_connections": 200, "max_prepared_transactions": 50, "wal_level": "logical"}
    with private_server(**quiet, **needed) as server:
        yield server.url


def install(url):
    """Installs from the files, so that a change to the SQL needs no build."""
    with psycopg.connect(url) as conn:
        conn.execute("CREATE SCHEMA pgrondo; SET LOCAL search_path = pg_catalog, pg_temp")
        for path in sorted(SQL.glob("migrations/*.sql")) + sorted(SQL.glob("functions/**/*.sql")):
            conn.execute(path.read_text())


@pytest.fixture(scope="session")
def template(server_url):
    with scratch_database(server_url) as url:
        install(url)
        yield name_of(url)


@pytest.fixture
def url(server_url, template):
    with scratch_database(server_url, template) as url:
        yield url


@pytest.fixture
def connect(url):
    opened = []

    def another():
        opened.append(Session(url))
        return opened[-1]

    yield another
    for session in opened:
        session.conn.close()


@pytest.fixture
def db(connect):
    return connect()


@pytest.fixture
def background():
    """Runs a call that is expected to wait, and returns its future."""
    pool = ThreadPoolExecutor(16)
    yield pool.submit
    pool.shutdown(wait=False, cancel_futures=True)
