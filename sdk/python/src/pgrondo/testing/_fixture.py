"""A pytest fixture that gives each test an empty queue."""

import re
import secrets
from collections.abc import Callable, Iterator
from typing import Any, Unpack

from .. import _binary
from .._emptying import empty
from ..app import App
from ..options import Filter
from ..records import Job
from ._drain import adrain, drain, enqueued, save_subscriptions


class Jobs:
    """The helpers of `pgrondo.testing`, for one app. `conn` is psycopg's, with autocommit."""

    def __init__(self, app: App, conn: Any) -> None:
        self.app, self.conn = app, conn

    def enqueued(self, **filter: Unpack[Filter]) -> list[Job]:
        return enqueued(self.app, self.conn, **filter)

    def drain(
        self,
        *queues: str,
        raise_errors: bool = True,
        skip_delays: bool = False,
        database: str | None = None,
    ) -> int:
        how = {"raise_errors": raise_errors, "skip_delays": skip_delays}
        return drain(self.app, self.conn, *queues, database=database, **how)

    async def adrain(
        self,
        *queues: str,
        raise_errors: bool = True,
        skip_delays: bool = False,
        database: str | None = None,
    ) -> int:
        how = {"raise_errors": raise_errors, "skip_delays": skip_delays}
        return await adrain(self.app, self.conn, *queues, database=database, **how)


def fixture(app: App, url: str | Callable[[Any], str]) -> Any:
    """A fixture that gives a `Jobs`. Assign it to a name in conftest.py.

    While a test uses it, `app` enqueues into a schema of this pytest process's own, in the database
    at `url`. So a test may commit, sees no other test's jobs, and never touches real ones. `url`
    may be a function, which gets pytest's `request`.
    """
    import psycopg
    import pytest

    schema = f"pgrondo_test_{secrets.token_hex(6)}"
    installed: set[str] = set()

    def drop(address: str) -> None:
        try:
            conn = psycopg.connect(address, autocommit=True)
        except psycopg.OperationalError:
            # A database that was made for the tests is gone by now, and the schema with it.
            return
        with conn:
            conn.execute("SET lock_timeout = '10s'")
            conn.execute(f"DROP SCHEMA IF EXISTS {schema} CASCADE")

    @pytest.fixture
    def jobs(request: pytest.FixtureRequest, monkeypatch: pytest.MonkeyPatch) -> Iterator[Jobs]:
        # SQLAlchemy's URLs name a driver.
        address = re.sub(r"^(\w+)\+\w+://", r"\1://", url(request) if callable(url) else url)
        with psycopg.connect(address, autocommit=True) as conn:
            if conn.execute("SELECT FROM pg_namespace WHERE nspname = %s", [schema]).rowcount:
                empty(conn.cursor(), schema)
            else:
                conn.execute(_binary.migration_sql(schema))
            if address not in installed:
                installed.add(address)
                request.config.add_cleanup(lambda: drop(address))
            monkeypatch.setattr(app, "schema", schema)
            monkeypatch.setenv("PGRONDO_SCHEMA", schema)
            save_subscriptions(app, conn)
            yield Jobs(app, conn)

    return jobs
