"""Backups and crashes in the middle of recycling."""

import subprocess

import pytest
from conftest import install
from engine import Session, wait_until
from kit.database import scratch_database
from kit.programs import find_programs
from kit.server import private_server
from ring import age_ring, completed, maintain, seal, segment, step_until, tally


def fill(db):
    """A segment's worth of history, with live jobs in every state."""
    completed(db, 200)
    dead, retrying, running = db.enqueue_many(3)
    claim = db.claim(3)
    db.heartbeat(claim, lease="1h")
    db.finish(claim, [dead], outcome="failed", error="no", fatal=True)
    db.finish(claim, [retrying], outcome="failed", error="later", delay="1w")
    return {
        dead: "dead",
        retrying: "retrying",
        running: "running",
        db.enqueue(delay="1w"): "scheduled",
        db.enqueue(after=[running]): "blocked",
        db.enqueue(key="k"): "blocked",
        db.enqueue(): "ready",
    }


def restore(dump, url):
    subprocess.run(
        [find_programs() / "psql", "-qv", "ON_ERROR_STOP=1", url], input=dump, check=True
    )
    return Session(url)


def test_a_dump_whose_snapshot_is_older_than_the_carry_restores_every_live_job(
    db, connect, url, server_url
):
    live = fill(db)
    seal(db)
    # pg_dump takes its snapshot before its locks. Here all of recycling falls in between.
    early = connect()
    early.run("BEGIN ISOLATION LEVEL REPEATABLE READ")
    snapshot = early.value("SELECT pg_export_snapshot()")
    for _ in range(3):
        maintain(db)
    assert db.value("SELECT count(*) FROM pgrondo.job_0") == len(live)
    dump = subprocess.check_output([find_programs() / "pg_dump", "--snapshot", snapshot, url])
    early.run("COMMIT")
    step_until(db, "free")

    with scratch_database(server_url) as copy_url:
        copy = restore(dump, copy_url)
        assert {job: copy.state(job) for job in live} == live
        assert len(copy.drain()) == 2
        step_until(copy, "free")
        assert tally(copy) == {"default": (207, 202, 0, 1)}


@pytest.mark.parametrize("victim", ["worker", "server"])
def test_a_kill_in_the_middle_of_each_step_loses_nothing(victim):
    with private_server() as server:
        install(server.url)
        db = Session(server.url)
        live = fill(db)
        db.run("UPDATE pgrondo.job_1 SET enqueued_at = enqueued_at - interval '3 days'")
        db.run("UPDATE pgrondo.attempt_1 SET ended_at = ended_at - interval '3 days'")
        progress = "SELECT state, carry_from, (SELECT count(*) FROM pgrondo.job_0) FROM pgrondo.segment WHERE segment = 1"  # noqa: E501
        killed_in = []

        while segment(db).state != "free":
            age_ring(db, 200_000)
            # The step's work is all done but its commit.
            doomed = Session(server.url)
            doomed.run("BEGIN")
            doomed.call("upkeep_step")
            killed_in.append(tuple(doomed.rows(progress)[0]))
            if victim == "worker":
                db.run("SELECT pg_terminate_backend(%s)", doomed.pid)
                gone = f"SELECT count(*) = 0 FROM pg_stat_activity WHERE pid = {doomed.pid}"
                wait_until("the backend is gone", lambda: db.value(gone))  # noqa: B023
            else:
                server.crash(doomed.pid)
                db = Session(server.url)
            assert {job: db.state(job) for job in live} == live
            assert tally(db) == {"default": (207, 200, 0, 1)}
            db.call("upkeep_step")

        assert {state for state, _, _ in killed_in} == {"sealed", "retired", "free"}
        assert any(cursor is not None and carried for _, cursor, carried in killed_in)
        assert len(db.drain()) == 2
