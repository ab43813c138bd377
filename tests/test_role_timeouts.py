"""The binary's long transactions outlast the timeouts that a role is given for its application."""

import subprocess

import psycopg
import pytest
from kit.database import name_of, scratch_database
from kit.programs import binary
from kit.waiting import wait_until

TIMEOUTS = [
    "statement_timeout",
    "lock_timeout",
    "idle_in_transaction_session_timeout",
    "transaction_timeout",
]
LIMIT = "500ms"
OUTLASTED = f"""
    SELECT FROM pg_stat_activity
    WHERE datname = current_database() AND pid <> %s
      AND clock_timestamp() - greatest(xact_start, state_change) > 2 * interval '{LIMIT}'
      AND xact_start IS NOT NULL AND pid <> pg_backend_pid() AND backend_type = 'client backend'
"""
KILLED = "SELECT FROM pg_stat_database WHERE datname = current_database() AND sessions_fatal > 0"


@pytest.fixture(scope="module")
def strict(server_url):
    """A URL whose new sessions get every timeout that this server has, and two older sessions."""
    with (
        scratch_database(server_url) as url,
        psycopg.connect(url, autocommit=True) as watcher,
        psycopg.connect(url) as holder,
    ):
        subprocess.run([binary(), "migrate", "--database-url", url], check=True)
        known = watcher.execute("SELECT name FROM pg_settings WHERE name = ANY(%s)", [TIMEOUTS])
        for (name,) in known.fetchall():
            watcher.execute(f"ALTER DATABASE {name_of(url)} SET {name} = '{LIMIT}'")
        yield url, watcher, holder


def outlast(program, watcher, holder):
    def is_over():
        outlasted = watcher.execute(OUTLASTED, [holder.info.backend_pid]).rowcount
        return outlasted or watcher.execute(KILLED).rowcount or program.poll() is not None

    wait_until("its transaction is older than the timeouts", is_over)


def test_migrate_waits_for_a_lock_longer_than_the_timeouts(strict):
    url, watcher, holder = strict
    holder.execute("LOCK pgrondo.version")
    with subprocess.Popen([binary(), "migrate", "--database-url", url]) as program:
        outlast(program, watcher, holder)
        holder.rollback()
    assert program.returncode == 0


def test_a_file_may_arrive_more_slowly_than_the_timeouts(strict):
    url, watcher, holder = strict
    command = [binary(), "enqueue", "job", "--file", "-", "--database-url", url]
    with subprocess.Popen(command, stdin=subprocess.PIPE) as program:
        # More than the reader looks at to tell the format.
        program.stdin.write(b'{"padding": "%b"}\n' % (b"x" * 1000) * 400)
        program.stdin.flush()
        outlast(program, watcher, holder)
    assert program.returncode == 0
    assert watcher.execute("SELECT count(*) FROM pgrondo.jobs").fetchone() == (400,)
