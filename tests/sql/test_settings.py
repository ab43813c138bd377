"""What one caller's settings, cursors or isolation must not do to anyone else."""

import psycopg
import pytest
from ring import completed, recycle

# PostgreSQL takes this for a hundred hours, and prints times that it cannot read back.
FAR_ZONE = "SET TIME ZONE '+0100'"


@pytest.fixture
def far(connect):
    session = connect()
    session.run(FAR_ZONE)
    return session


def test_a_hold_from_a_far_time_zone_does_not_break_upkeep(db, far):
    completed(db)
    far.call("hold_upkeep", "0s")
    recycle(db)


def test_a_replacement_from_a_far_time_zone_leaves_the_job_readable(db, far):
    job = db.enqueue(unique_key="one")
    assert far.enqueue(unique_key="one", on_duplicate="replace") == job
    assert db.state(job) == "ready"


def test_a_time_that_is_given_in_a_far_time_zone_can_be_read_back(db, far):
    parent = db.enqueue()
    child = far.enqueue(after=[parent], expires_at="2999-01-01T00:00:00Z")
    assert db.drain() == [parent, child]


def test_an_old_snapshot_cannot_drop_a_rate_limit_that_has_come_into_use(db, connect):
    db.call("set_rate_limit", "api", "1/s")
    operator = connect()
    operator.run("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1")
    db.call("configure_queue", "default", {"rate_limits": ["api"]})
    with pytest.raises(psycopg.errors.InvalidTransactionState, match="READ COMMITTED"):
        operator.call("drop_rate_limit", "api")
