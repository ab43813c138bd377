"""Installs an earlier commit's schema, fills every state, and migrates it while jobs run."""

import argparse
import os
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import psycopg
from catalog import BODIES, OUTLINE, describe
from conftest import SQL, scratch_database
from engine import Session, wait_until
from every_state import EveryState

FOLDERS = ("migrations", "functions")


def git(*args):
    return subprocess.check_output(["git", "-C", SQL, *args], text=True)


def last_release():
    """None before the first release, and outside a git checkout."""
    describe = ["git", "-C", SQL, "describe", "--tags", "--abbrev=0", "--match", "v[0-9]*"]
    return subprocess.run(describe, capture_output=True, text=True).stdout.strip() or None


def scripts_at(commit):
    """Of the working tree, for None."""
    if commit is None:
        return [p.read_text() for folder in FOLDERS for p in sorted(SQL.glob(f"{folder}/**/*.sql"))]
    names = [n for f in FOLDERS for n in git("ls-tree", "--name-only", commit, f"{f}/").split()]
    return [git("show", f"{commit}:./{name}") for name in names]


def pgrondo(url, *args):
    return [os.environ["PGRONDO_BIN"], "--database-url", url, *args]


def old_client(url, stop):
    """Keeps one session, and its cached plans, through the migration."""
    db = Session(url)
    while not stop.wait(0.01):
        db.heartbeat(lease="1h")
        db.enqueue_many(3, queue="old")
        db.enqueue(queue="old", key="k", key_limit=1)
        db.enqueue(queue="new")
        db.drain("old")
        db.rows("SELECT * FROM pgrondo.queues")


def migrate_under_load(url, times):
    db, stop = Session(url), threading.Event()

    def jobs_go_on(queue):
        sql = "SELECT coalesce(sum(completed), 0) FROM pgrondo.tally WHERE queue = %s"
        before = db.value(sql, queue)
        wait_until(f"jobs of {queue} run", lambda: client.done() or db.value(sql, queue) > before)

    # A worker of the new version waits for its schema.
    flags = ["--queue=new", "--poll=off", "--no-upkeep", "--concurrency=4", "--exec", "--", "true"]
    with ThreadPoolExecutor() as threads, subprocess.Popen(pgrondo(url, "run", *flags)) as worker:
        client = threads.submit(old_client, url, stop)
        try:
            jobs_go_on("old")
            for _ in range(times):
                subprocess.run(pgrondo(url, "migrate"), check=True, stdout=subprocess.DEVNULL)
                jobs_go_on("old")
                jobs_go_on("new")
            stop.set()
            client.result()
            live = "SELECT sum(live) FROM pgrondo.tally WHERE queue IN ('old', 'new')"
            wait_until("every job has run", lambda: db.value(live) == 0)
            assert worker.poll() is None, "the worker stopped"
        finally:
            stop.set()
            worker.send_signal(signal.SIGTERM)
    harm = "SELECT sum(failures + rescues + dead) FROM pgrondo.tally WHERE queue IN ('old', 'new')"
    assert db.value(harm) == 0, "a job failed"


def upgrade(server_url, scripts, times=1):
    """Returns how the upgraded schema differs from a fresh one."""
    with scratch_database(server_url) as url, scratch_database(server_url) as fresh:
        with psycopg.connect(url) as conn:
            conn.execute("CREATE SCHEMA pgrondo; SET LOCAL search_path = pg_catalog, pg_temp")
            for script in scripts:
                conn.execute(script)
        db = Session(url)
        queue = EveryState(db)
        migrate_under_load(url, times)
        queue.assert_carries_on(db)
        subprocess.run(pgrondo(fresh, "migrate"), check=True, stdout=subprocess.DEVNULL)
        have, want = (set(describe(each, OUTLINE, BODIES)) for each in (url, fresh))
    return [f"left over: {e}" for e in sorted(have - want)] + [
        f"missing: {e}" for e in sorted(want - have)
    ]


if __name__ == "__main__":
    parser = argparse.ArgumentParser("scripts/prove upgrade", description=__doc__)
    parser.add_argument(
        "commit", nargs="?", default=last_release(), help="default: the last v* tag"
    )
    differences = upgrade(os.environ["PGRONDO_TEST_URL"], scripts_at(parser.parse_args().commit))
    print("\n".join(differences) or "The upgraded schema is the same as a fresh one.")
    sys.exit(bool(differences))
