"""Each test gets a database of its own, copied from one that has the schema."""

import contextlib
import os
import uuid
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psycopg
import pytest
from engine import Session
from psycopg.conninfo import make_conninfo

SQL = Path(__file__).parent.parent / "crates/pgrondo/sql"


@pytest.fixture(scope="session")
def server_url():
    assert "PGRONDO_TEST_URL" in os.environ, "run these tests with scripts/test sql"
    return os.environ["PGRONDO_TEST_URL"]


@contextlib.contextmanager
def scratch_database(server_url, template="template0"):
    name = f"pgrondo_test_{uuid.uuid4().hex}"
    with psycopg.connect(server_url, autocommit=True) as admin:
        admin.execute(f"CREATE DATABASE {name} TEMPLATE {template}")
        try:
            yield make_conninfo(server_url, dbname=name)
        finally:
            admin.execute(f"DROP DATABASE {name} WITH (FORCE)")


def install(url):
    """Installs from the files, so that a change to the SQL needs no build."""
    with psycopg.connect(url) as conn:
        conn.execute("CREATE SCHEMA pgrondo; SET LOCAL search_path = pg_catalog, pg_temp")
        for path in sorted(SQL.glob("migrations/*.sql")) + sorted(SQL.glob("functions/*.sql")):
            conn.execute(path.read_text())


@pytest.fixture(scope="session")
def template(server_url):
    with scratch_database(server_url) as url:
        install(url)
        yield psycopg.conninfo.conninfo_to_dict(url)["dbname"]


@pytest.fixture
def url(server_url, template):
    with scratch_database(server_url, template) as url:
        yield url


@pytest.fixture
def connect(url):
    sessions = []

    def another():
        sessions.append(Session(url))
        return sessions[-1]

    yield another
    for session in sessions:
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
