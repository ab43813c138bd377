import secrets
from contextlib import ExitStack

import pgrondo
import psycopg
import pytest
from kit.database import migrated_database
from running import Jobs

# It needs quoting, and looks like one of SQLAlchemy's placeholders.
SCHEMA = 'Odd "one" :p1'


@pytest.fixture(scope="session")
def url():
    with migrated_database("--schema", SCHEMA) as url:
        yield url


@pytest.fixture
def conn(url):
    with psycopg.connect(url, autocommit=True) as conn:
        yield conn


@pytest.fixture
def app():
    return pgrondo.App(schema=SCHEMA)


@pytest.fixture
def queue():
    return f"q{secrets.token_hex(4)}"


@pytest.fixture
def greet(app, queue):
    @app.task("greet", queue=queue)
    def greet(name, punctuation="!"):
        return f"Hello, {name}{punctuation}"

    return greet


@pytest.fixture
def fail(app, queue):
    @app.task(queue=queue)
    def fail(n):
        raise pgrondo.Fatal(f"order {n} is missing")

    return fail


@pytest.fixture
def jobs(app, conn, url, queue):
    with ExitStack() as stack:
        yield Jobs(app, conn, url, queue, stack)
