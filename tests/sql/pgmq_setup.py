"""pgmq itself, from its Python package, as the oracle; and ours beside it."""

import os
import subprocess
from importlib.resources import files

import pytest
from conftest import SQL
from engine import Session
from kit.database import name_of, scratch_database


def install_original(session):
    session.run((files("pgmq") / "sql/pgmq.sql").read_text())


def install_ours(session):
    with session.conn.transaction():
        session.run("SET LOCAL search_path = pg_catalog, pg_temp")
        for path in sorted(SQL.glob("pgmq/*.sql")):
            session.run(path.read_text())


def pgrondo(url, *args, check=True):
    command = [os.environ["PGRONDO_BIN"], "--database-url", url, *args]
    return subprocess.run(command, capture_output=True, text=True, check=check, timeout=120)


@pytest.fixture(scope="module")
def template(server_url, template):
    """In a module that imports this, each test's database has our pgmq, with the queue orders."""
    with scratch_database(server_url, template) as url:
        session = Session(url)
        install_ours(session)
        session.run("SELECT pgmq.create('orders')")
        session.conn.close()
        yield name_of(url)
