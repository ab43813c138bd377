"""Migrates a stored database while jobs run, and compares it with a fresh install."""

import contextlib
import signal
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor

from catalog import BODIES, OUTLINE, RIGHTS, SEEDS, describe
from engine import wait_until

from . import crossing, readings, stored
from .stored import as_role, pgrondo, session


def old_client(url, stop):
    """Keeps its sessions, and their cached plans, through the migration."""
    db, reader, mq = (session(url, role) for role in ("worker", "reader", "pgmq"))
    while not stop.wait(0.01):
        db.heartbeat(lease="1h")
        db.enqueue_many(3, queue="old")
        db.enqueue(queue="old", key="k", key_limit=1)
        db.enqueue(queue="old", **stored.EVERYDAY)
        db.enqueue(queue="new")
        db.drain("old")
        reader.rows("SELECT * FROM pgrondo.queues")
        sent = mq.value("SELECT pgmq.send('load', '1')")
        assert mq.column("SELECT msg_id FROM pgmq.read('load', 600, 5)") == [sent]
        assert mq.value("SELECT pgmq.archive('load', %s::bigint)", sent)


@contextlib.contextmanager
def load(url, worker_binary):
    """Yields a function that waits for more jobs of a queue to complete."""
    db, stop = session(url), threading.Event()

    def jobs_go_on(queue):
        sql = "SELECT coalesce(sum(completed), 0) FROM pgrondo.tally WHERE queue = %s"
        before = db.value(sql, queue)

        def has_gone_on():
            assert worker.poll() is None, "the worker stopped"
            return client.result() if client.done() else db.value(sql, queue) > before

        wait_until(f"jobs of {queue} run", has_gone_on)

    # A worker of the new version waits for its schema.
    flags = ["--queue=new", "--poll=off", "--no-upkeep", "--concurrency=4", "--exec", "--", "true"]
    command = [worker_binary, "--database-url", as_role(url, "worker"), "run", *flags]
    with ThreadPoolExecutor() as threads, subprocess.Popen(command) as worker:
        client = threads.submit(old_client, url, stop)
        try:
            jobs_go_on("old")
            yield jobs_go_on
            stop.set()
            client.result()
            live = "SELECT sum(live) FROM pgrondo.tally WHERE queue IN ('old', 'new')"
            wait_until("every job has run", lambda: db.value(live) == 0)
        finally:
            stop.set()
            worker.send_signal(signal.SIGTERM)
    harm = "SELECT sum(failures + rescues + dead) FROM pgrondo.tally WHERE queue IN ('old', 'new')"
    assert db.value(harm) == 0, "a job failed"


def upgrade_under_load(url, binary, worker_binary):
    """Fails unless every client and every stored job carries on."""
    db = session(url)
    before, queue = readings.read(db), stored.every_state(db)
    with load(url, worker_binary) as jobs_go_on:
        with crossing.calls_in_flight(url), crossing.open_transaction(url):
            pgrondo(binary, url, "migrate")
        jobs_go_on("old")
        jobs_go_on("new")
        # With nothing to upgrade, a migration still replaces every function.
        pgrondo(binary, url, "migrate")
        jobs_go_on("old")
        jobs_go_on("new")
    crossing.assert_all_end(db)
    changes = readings.changes(before, readings.read(db))
    assert not changes, "\n".join(changes)
    queue.assert_carries_on(db)
    # The old version's helpers are dropped once no transaction can be using them.
    pgrondo(binary, url, "migrate")


def outline(url):
    return {
        entry
        for schema in ("pgrondo", "pgmq")
        for entry in describe(url, OUTLINE, BODIES, RIGHTS, SEEDS, schema=schema)
    }


def fresh_outline(server_url, binary):
    with stored.empty_database(server_url) as url:
        stored.install(binary, url)
        return outline(url)


def differences(upgraded, fresh):
    """A used database has rows in more tables than a fresh one."""
    extra = [entry for entry in sorted(upgraded - fresh) if not entry.startswith("rows in ")]
    return [f"left over: {e}" for e in extra] + [f"missing: {e}" for e in sorted(fresh - upgraded)]
