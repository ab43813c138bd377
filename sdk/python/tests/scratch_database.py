"""A migrated database for the length of a test run, on the server of PGRONDO_TEST_URL."""

import os
import secrets
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from urllib.parse import urlsplit

import psycopg


@contextmanager
def scratch_database(schema: str = "pgrondo") -> Iterator[str]:
    server, name = os.environ["PGRONDO_TEST_URL"], f"sdk_{secrets.token_hex(6)}"
    url = urlsplit(server)._replace(path=f"/{name}").geturl()
    with psycopg.connect(server, autocommit=True) as admin:
        admin.execute(f"CREATE DATABASE {name}")
        try:
            migrate = [os.environ["PGRONDO_BIN"], "migrate", "--database-url", url]
            subprocess.run([*migrate, "--schema", schema], check=True)
            yield url
        finally:
            admin.execute(f"DROP DATABASE {name} WITH (FORCE)")
