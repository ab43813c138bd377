"""The harness's own statements: fresh databases, and what the server knows about them."""

import itertools
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any
from urllib.parse import urlsplit

import psycopg

SETTINGS = {
    "shared_buffers": "1GB",
    "max_wal_size": "4GB",
    "fsync": "on",
    "synchronous_commit": "on",
    "max_connections": "200",
}
# Only the database of the cell that counts statements turns the tracking on.
COUNTING_STATEMENTS = {
    "shared_preload_libraries": "pg_stat_statements",
    "pg_stat_statements.track": "none",
}


class Server:
    def __init__(self, url: str) -> None:
        self.url = url
        self.connection = psycopg.connect(url, autocommit=True)
        self.numbers = itertools.count()

    def value(self, query: str, *params: object) -> Any:
        return self.connection.execute(query, params).fetchall()[0][0]

    def wal_position(self) -> int:
        return int(self.value("SELECT pg_current_wal_insert_lsn() - '0/0'"))

    def checkpoint(self) -> None:
        self.connection.execute("CHECKPOINT")

    def transactions(self, database: "Database") -> int:
        query = "SELECT xact_commit + xact_rollback FROM pg_stat_database WHERE datname = %s"
        return int(self.value(query, database.name))

    @contextmanager
    def fresh_database(self) -> Iterator["Database"]:
        name = f"pgrondo_bench_{os.getpid()}_{next(self.numbers)}"
        self.connection.execute(f"CREATE DATABASE {name}")
        try:
            yield Database(name, urlsplit(self.url)._replace(path=f"/{name}").geturl())
        finally:
            self.connection.execute(f"DROP DATABASE {name} WITH (FORCE)")


@dataclass(frozen=True)
class Database:
    name: str
    url: str

    def run(self, statement: str) -> list[tuple[Any, ...]]:
        with psycopg.connect(self.url, autocommit=True) as connection:
            cursor = connection.execute(statement)
            return cursor.fetchall() if cursor.description else []

    @contextmanager
    def old_snapshot(self) -> Iterator[None]:
        with psycopg.connect(self.url, autocommit=True) as connection:
            connection.execute("BEGIN ISOLATION LEVEL REPEATABLE READ")
            connection.execute("SELECT pg_current_xact_id()")
            yield
            # This fails if the session was ended, and so did not hold its snapshot throughout.
            connection.execute("ROLLBACK")
