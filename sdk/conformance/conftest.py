import secrets
from contextlib import ExitStack

import psycopg
import pytest
from kit.database import migrated_database
from rig import SDKS, Queue
from ways import start

# A launcher changes only how a child starts and ends, which test_ways.py covers. Node cannot fork.
IN_CHILDREN = [*((language, "direct") for language in SDKS), ("python", "preload")]
IN_PROCESS = [("python", "in-process"), ("node", "in-process")]
OVER_HTTP = [(language, "http") for language in SDKS]
SHELL = ("shell", "direct")


@pytest.fixture(scope="session")
def url():
    with migrated_database() as url:
        yield url


@pytest.fixture
def conn(url):
    with psycopg.connect(url, autocommit=True) as conn:
        yield conn


@pytest.fixture(scope="session")
def workers(url):
    """One lasting worker for each language and way, on a queue of its own, started at first use."""
    started = {}
    with ExitStack() as stack:

        def worker(queue, language, way):
            if queue not in started:
                flags = ["--grace=1s", "--lease=9s", *["--kill-after=30s"] * (way != "http")]
                started[queue] = stack.enter_context(start(url, queue, language, way, *flags))
            return started[queue]

        yield worker


def served_by(*each):
    """A fixture: a queue that is served by each of these in turn."""

    # With `--dist loadgroup`, the tests of one worker go to one process, so that it starts once.
    groups = [pytest.param(one, marks=pytest.mark.xdist_group("-".join(one))) for one in each]

    @pytest.fixture(params=groups, ids="-".join)
    def served(request, workers, conn):
        queue = Queue(conn, "-".join(request.param))
        worker = workers(queue.name, *request.param)
        queue.way, queue.log = request.param[1], worker.log
        yield queue
        worker.log.show()

    return served


child = served_by(*IN_CHILDREN, *IN_PROCESS, *OVER_HTTP, SHELL)
sdk = served_by(*IN_CHILDREN, *IN_PROCESS, *OVER_HTTP)
# Those whose process the supervisor started, and so can replace and read the output of.
supervised = served_by(*IN_CHILDREN, SHELL)


@pytest.fixture
def queue(conn):
    """A queue that nobody serves yet."""
    return Queue(conn, f"q{secrets.token_hex(4)}")
