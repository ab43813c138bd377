"""A server of a test's own, for tests that crash it."""

import os
import signal
import subprocess
from pathlib import Path

import psycopg
from engine import wait_until


def program(name):
    """One of PostgreSQL's programs, from the installation that the test server runs."""
    return str(Path(os.environ.get("PGRONDO_PG_BIN", "")) / name)


class PrivateServer:
    def __enter__(self):
        launcher = Path(os.environ["PGRONDO_BIN"]).with_name("with-postgres")
        self.process = subprocess.Popen(
            [launcher, "sh", "-c", 'echo "$PGRONDO_TEST_URL"; cat'],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )
        self.url = self.process.stdout.readline().strip()
        return self

    def __exit__(self, *_):
        self.process.communicate()

    def crash(self, backend_pid):
        """The server answers a killed backend by ending all others and replaying its log."""
        witness = psycopg.connect(self.url, autocommit=True)
        os.kill(backend_pid, signal.SIGKILL)
        wait_until("the server crashes", lambda: not succeeds(witness.execute, "SELECT 1"))
        wait_until("the server is back", lambda: succeeds(psycopg.connect, self.url))


def succeeds(call, argument):
    try:
        call(argument).close()
    except psycopg.OperationalError:
        return False
    return True
