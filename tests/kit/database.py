"""Databases that last for one test, or for one run."""

import contextlib
import os
import subprocess
import uuid
from urllib.parse import urlsplit

import psycopg

from .programs import binary


def shared_server_url():
    """The server that scripts/test starts for all its stages."""
    assert "PGRONDO_TEST_URL" in os.environ, "run these tests with scripts/test"
    return os.environ["PGRONDO_TEST_URL"]


def name_of(url):
    return urlsplit(url).path[1:]


@contextlib.contextmanager
def scratch_database(server_url, template="template0"):
    """Yields its URL."""
    name = f"pgrondo_test_{uuid.uuid4().hex}"
    with psycopg.connect(server_url, autocommit=True) as admin:
        # Copying the files takes a quarter of the CPU that logging every page does.
        strategy = "STRATEGY FILE_COPY" if admin.info.server_version >= 150000 else ""
        admin.execute(f"CREATE DATABASE {name} TEMPLATE {template} {strategy}")
        try:
            yield urlsplit(server_url)._replace(path=f"/{name}").geturl()
        finally:
            admin.execute(f"DROP DATABASE {name} WITH (FORCE)")


@contextlib.contextmanager
def migrated_database(*flags):
    """One on the shared server, after `pgrondo migrate` with these flags."""
    with scratch_database(shared_server_url()) as url:
        subprocess.run([binary(), "migrate", "--database-url", url, *flags], check=True)
        yield url
