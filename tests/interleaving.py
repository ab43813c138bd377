"""Forcing races: a call that waits for a lock, or one that is stopped inside a function."""

import contextlib
import re
import uuid
from concurrent.futures import ThreadPoolExecutor

import psycopg
import pytest
from engine import wait_until


def patch(db, function, change):
    """Rewrites an installed function, in this test's database only."""
    sql = """SELECT pg_get_functiondef(oid) FROM pg_proc
             WHERE pronamespace = %s::regnamespace AND proname = %s"""
    schema, _, name = function.rpartition(".")
    (definition,) = db.column(sql, schema or "pgrondo", name)
    changed = change(definition)
    if changed == definition:
        raise LookupError(f"{function} no longer holds the text that this test changes")
    db.run(changed)


@contextlib.contextmanager
def waiting(db, session, call):
    """Starts a call, which must wait for a lock. The block lets it go; then it has ended."""
    with ThreadPoolExecutor(1) as pool:
        future = pool.submit(call)
        try:
            wait_until("the call waits", lambda: future.done() or db.is_waiting(session))
            assert not future.done(), f"the call did not wait, and gave {future.result()}"
            yield future
        except BaseException:
            session.conn.cancel()
            raise


@contextlib.contextmanager
def stopped(db, session, call, function, before=None):
    """Holds a call, for the length of the block, where a function begins or before a statement."""
    key = session.pid
    gate = f"PERFORM pg_advisory_xact_lock_shared({key}) WHERE pg_backend_pid() = {key};\n"
    place = f"(?={re.escape(before)})" if before else r"(?<=\nBEGIN\n)"
    patch(db, function, lambda text: re.sub(place, gate, text, count=1))
    db.run("SELECT pg_advisory_lock(%s)", key)
    with waiting(db, session, call) as future:
        yield future
        db.run("SELECT pg_advisory_unlock(%s)", key)


def impatient(session):
    """From now on, a call of this session fails if it has to wait for another's transaction."""
    session.run("SET lock_timeout = '1s'")
    return session


@contextlib.contextmanager
def prepared(session):
    """Prepares the session's open transaction. Yields a function that ends it."""
    name = uuid.uuid4().hex
    session.run(f"PREPARE TRANSACTION '{name}'")
    try:
        yield lambda verb: session.run(f"{verb} PREPARED '{name}'")
    finally:
        with contextlib.suppress(psycopg.errors.UndefinedObject):
            session.run(f"ROLLBACK PREPARED '{name}'")


def hold_old_snapshot(session):
    session.run("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1")


def entries_read(session, index, call):
    """How many entries of an index one call reads, those of dead rows included."""
    sql = "SELECT pg_stat_get_xact_tuples_returned(%s::regclass)"
    session.run("BEGIN")
    before = session.value(sql, f"pgrondo.{index}")
    call()
    read = session.value(sql, f"pgrondo.{index}") - before
    session.run("COMMIT")
    return read


def refused(text):
    return pytest.raises(psycopg.errors.InvalidParameterValue, match=re.escape(text))
