import secrets
from contextlib import ExitStack

import psycopg
import pytest
from kit.database import migrated_database
from rig import CHILDREN, SDKS, Queue, Supervisor


@pytest.fixture(scope="session")
def url():
    with migrated_database() as url:
        yield url


@pytest.fixture
def conn(url):
    with psycopg.connect(url, autocommit=True) as conn:
        yield conn


@pytest.fixture(scope="session")
def supervisors(url):
    """One lasting supervisor per language, on a queue of that name, started at first use."""
    started = {}
    with ExitStack() as stack:

        def supervisor(language):
            if language not in started:
                flags = [f"--queue={language}", "--concurrency=1", "--grace=1s", "--kill-after=30s"]
                running = Supervisor(url, *flags, "--lease=9s", "--", *CHILDREN[language])
                started[language] = stack.enter_context(running)
            return started[language]

        yield supervisor


def served(language, supervisors, conn):
    supervisor = supervisors(language)
    seen = len(supervisor.log())
    queue = Queue(conn, language)
    queue.log = lambda: supervisor.log()[seen:]
    yield queue
    print(queue.log()[-5000:])


@pytest.fixture(params=CHILDREN)
def child(request, supervisors, conn):
    """A queue that is served by each child in turn."""
    yield from served(request.param, supervisors, conn)


@pytest.fixture(params=SDKS)
def sdk(request, supervisors, conn):
    """The same, without the shell child."""
    yield from served(request.param, supervisors, conn)


@pytest.fixture
def queue(conn):
    """A queue that nobody serves yet."""
    return Queue(conn, f"q{secrets.token_hex(4)}")
