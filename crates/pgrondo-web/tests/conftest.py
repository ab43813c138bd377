"""`pgrondo serve` on a real database. scripts/test sets PGRONDO_BIN and PGRONDO_TEST_URL."""

import shutil

import psycopg
import pytest
from kit.database import migrated_database, name_of, scratch_database, shared_server_url
from kit.proxy import Proxy
from kit.waiting import PATIENCE
from playwright.sync_api import expect, sync_playwright
from psycopg.conninfo import make_conninfo
from served import Queue, Server

expect.set_options(timeout=PATIENCE * 1000)


@pytest.fixture(scope="session")
def template():
    with migrated_database() as url:
        yield name_of(url)


@pytest.fixture
def db(template):
    with (
        scratch_database(shared_server_url(), template) as url,
        psycopg.connect(url, autocommit=True) as connection,
    ):
        yield Queue(connection, make_conninfo(url, sslmode="disable"))


@pytest.fixture
def proxy(db):
    server = db.connection.info
    with Proxy([server.port], server.host, notes_statements=True) as proxy:
        proxy.url = make_conninfo(db.url, host="127.0.0.1", port=proxy.ports[0])
        yield proxy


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


@pytest.fixture(scope="session")
def browser():
    found = filter(None, map(shutil.which, ["chromium", "chromium-browser", "google-chrome"]))
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=next(found))


@pytest.fixture
def tab(browser):
    """A page in Chromium. An error in its console, such as a breach of the policy, fails."""
    with browser.new_context() as context:
        context.set_default_timeout(PATIENCE * 1000)
        tab, errors = context.new_page(), []
        tab.on("pageerror", errors.append)
        tab.on("console", lambda said: said.type == "error" and errors.append(said.text))
        yield tab
    assert [error for error in errors if "Failed to load resource" not in str(error)] == []
