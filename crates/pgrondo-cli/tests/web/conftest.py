"""`pgrondo serve` on a real database. scripts/test sets PGRONDO_BIN and PGRONDO_TEST_URL."""

import os
import subprocess
import uuid

import psycopg
import pytest
from psycopg.conninfo import make_conninfo
from relay import Relay
from served import BINARY, Queue, Server

SERVER_URL = os.environ["PGRONDO_TEST_URL"]


def administer(statement):
    with psycopg.connect(SERVER_URL, autocommit=True) as connection:
        connection.execute(statement)


def scratch(template):
    name = f"web_{uuid.uuid4().hex}"
    administer(f"CREATE DATABASE {name} TEMPLATE {template}")
    return name, make_conninfo(SERVER_URL, dbname=name, sslmode="disable")


@pytest.fixture(scope="session")
def template():
    name, url = scratch("template0")
    subprocess.run([BINARY, "migrate", "--database-url", url], check=True)
    yield name
    administer(f"DROP DATABASE {name} WITH (FORCE)")


@pytest.fixture
def db(template):
    name, url = scratch(template)
    with psycopg.connect(url, autocommit=True) as connection:
        yield Queue(connection, url)
    administer(f"DROP DATABASE {name} WITH (FORCE)")


@pytest.fixture
def relay(db):
    relay = Relay(db.connection.info.host, db.connection.info.port)
    relay.url = make_conninfo(db.url, host="127.0.0.1", port=relay.port)
    yield relay
    relay.close()


@pytest.fixture
def serve(db):
    """Starts a server with the given flags, and stops it after the test."""
    started = []

    def start(*flags, url=db.url, refresh="100ms", **environment):
        started.append(Server(["--database-url", url, "--refresh", refresh, *flags], environment))
        return started[-1]

    yield start
    assert [server.stop() for server in started] == [0] * len(started)


@pytest.fixture
def web(serve):
    return serve()
