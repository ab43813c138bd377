"""A test that fails for the wrong reason does not count as having caught a mutation."""

import psycopg
import pytest
from interleaving import patch
from kit.waiting import GaveUp, wait_until
from mutation import assert_a_plain_job_runs, assert_fails_rightly


def loses_its_connection(db):
    db.run("SELECT pg_terminate_backend(pg_backend_pid())")


def is_refused(db):
    db.enqueue(priority=9)


def hangs():
    wait_until("never", lambda: False, 0)


def passes():
    pass


@pytest.mark.parametrize("n", [1, 2])
def holds_for_its_own_cases(n):
    assert n < 3


@pytest.mark.parametrize(
    ("test", "parameters", "error", "verdict", "words"),
    [
        (loses_its_connection, {}, None, psycopg.OperationalError, "terminating"),
        (is_refused, {}, None, psycopg.DataError, "priority"),
        (is_refused, {}, (psycopg.DataError, "another text"), AssertionError, "did not match"),
        (hangs, {}, None, GaveUp, "never"),
        (passes, {}, None, pytest.fail.Exception, "DID NOT RAISE"),
        (holds_for_its_own_cases, {"n": 3}, None, AssertionError, "nothing shows"),
    ],
)
def test_a_wrong_reason_is_not_accepted(request, test, parameters, error, verdict, words):
    with pytest.raises(verdict, match=words):
        assert_fails_rightly(request, test, parameters, error)


def test_a_mutation_that_breaks_the_whole_queue_is_not_accepted(db):
    patch(db, "enqueue", lambda text: text.replace("\nBEGIN\n", "\nBEGIN\nRETURN 1;\n", 1))
    with pytest.raises(AssertionError):
        assert_a_plain_job_runs(db)
