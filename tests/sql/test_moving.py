"""The queue moves to a new server, whose transaction ids are far below the old one's."""

import os
import subprocess

import pytest
from conftest import install
from engine import Session, wait_until
from every_state import EveryState
from kit.server import Server, server_folder


@pytest.fixture
def servers():
    with server_folder() as folder, Server(folder) as old, Server(folder) as new:
        old.create(wal_level="logical").start()
        new.create(max_sync_workers_per_subscription=3).start()
        install(old.url)
        old.execute(
            "DO $$ BEGIN FOR i IN 1..20000 LOOP"
            " PERFORM pg_current_xact_id(); COMMIT; END LOOP; END $$"
        )
        yield old, new


def copy(old, new, *options):
    dump = subprocess.check_output([old.programs / "pg_dump", *options, old.url])
    psql = [new.programs / "psql", "-qX", "-v", "ON_ERROR_STOP=1", new.url]
    subprocess.run(psql, input=dump, check=True, stdout=subprocess.DEVNULL)


def doctor(server, *flags):
    command = [os.environ["PGRONDO_BIN"], "--database-url", server.url, "doctor", *flags]
    return subprocess.run(command, capture_output=True, text=True).stdout


def test_every_live_job_runs_after_a_dump_and_restore(servers):
    old, new = servers
    queue = EveryState(Session(old.url))
    copy(old, new)
    assert new.execute("SELECT * FROM pgrondo.repair_sequences(true)") == []
    queue.assert_carries_on(Session(new.url))


def test_every_live_job_runs_after_logical_replication_and_doctor_repairs_the_sequences(servers):
    old, new = servers
    copy(old, new, "--schema-only")
    old.execute("CREATE PUBLICATION everything FOR ALL TABLES")
    new.execute(f"CREATE SUBSCRIPTION move CONNECTION '{old.url}' PUBLICATION everything")
    copying = "SELECT FROM pg_subscription_rel WHERE srsubstate <> 'r'"
    wait_until("the tables are copied", lambda: not new.execute(copying), 180)
    queue = EveryState(Session(old.url))
    old.execute("SELECT pgrondo.pause('last')")
    arrived = "SELECT FROM pgrondo.queues WHERE queue = 'last'"
    wait_until("the changes have arrived", lambda: new.execute(arrived))
    new.execute("DROP SUBSCRIPTION move")

    assert "doctor --repair" in doctor(new)
    doctor(new, "--repair")
    assert "doctor --repair" not in doctor(new)
    queue.assert_carries_on(Session(new.url))
