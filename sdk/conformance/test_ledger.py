"""Jobs move money and complete in one transaction, while their workers are killed."""

import os
import random
import signal
import subprocess
from collections import Counter
from contextlib import suppress

import pytest
from pgrondo import NewJob
from rig import CHILDREN, SDKS, Script, Supervisor, app, job, wait_for

ACCOUNTS, TRANSFERS, KILLS = 20, 150, 4


def children_of(supervisor):
    listed = subprocess.run(["pgrep", "-P", str(supervisor.process.pid)], capture_output=True)
    return [int(pid) for pid in listed.stdout.split()]


@pytest.mark.parametrize("language", SDKS)
def test_balances_are_exact_however_workers_die(url, queue, language):
    conn, chance = queue.conn, random.Random(6)
    conn.execute("DROP TABLE IF EXISTS accounts")
    conn.execute("CREATE TABLE accounts (id int PRIMARY KEY, cents bigint NOT NULL)")
    conn.execute("INSERT INTO accounts SELECT n, 0 FROM generate_series(1, %s) n", [ACCOUNTS])
    expected, jobs = Counter(), []
    options = {"queue": queue.name, "backoff": "1ms", "max_attempts": 1000}
    for _ in range(TRANSFERS):
        source, target = chance.sample(range(1, ACCOUNTS + 1), 2)
        cents = chance.randrange(1, 10**6)
        expected.update({source: -cents, target: cents})
        jobs.append(
            NewJob("transfer", {"source": source, "target": target, "cents": cents}, options)
        )

    def count(queue, state):
        query = "SELECT count(*) FROM pgrondo.jobs WHERE queue = %s AND state = %s"
        return conn.execute(query, [queue, state]).fetchone()[0]

    def start():
        flags = [f"--queue={queue.name}", "--concurrency=4", "--jobs-per-child=2", "--lease=2s"]
        return Supervisor(url, *flags, "--", *CHILDREN[language], env={"LEDGER": "1"})

    receipts = count("receipts", "ready")
    share = TRANSFERS // (KILLS + 1)
    with start() as supervisor:
        # Each round brings its own jobs, so that every kill finds work in flight.
        for round in range(KILLS):
            done = count(queue.name, "completed")
            app.enqueue_jobs(conn, jobs[round * share : (round + 1) * share])
            wait_for("transfers", lambda done=done: count(queue.name, "completed") > done + 3)
            victims = [supervisor.process.pid] if round == KILLS - 1 else children_of(supervisor)
            for pid in victims:
                with suppress(ProcessLookupError):
                    os.kill(pid, signal.SIGKILL)
    with start():
        app.enqueue_jobs(conn, jobs[KILLS * share :])
        wait_for("every transfer", lambda: count(queue.name, "completed") == TRANSFERS)

    balances = dict(conn.execute("SELECT id, cents FROM accounts").fetchall())
    assert balances == {id: expected[id] for id in range(1, ACCOUNTS + 1)}
    assert count("receipts", "ready") - receipts == TRANSFERS


@pytest.mark.parametrize("language", SDKS)
def test_a_transaction_whose_lease_went_stale_fails(url, queue, language):
    conn = queue.conn
    conn.execute("DROP TABLE IF EXISTS accounts")
    conn.execute(
        "CREATE TABLE accounts AS SELECT n AS id, 0::bigint AS cents FROM generate_series(1, 2) n"
    )
    env = {"LEDGER": "1", "DATABASE_URL": url}
    with Script(language, env=env) as child:
        id = queue.add("transfer")
        child.send(job(id, "transfer", source=1, target=2, cents=5))
        asked = child.read()
        assert asked["type"] == "isolate"
        stale = {"lease": "-1", "schema": "pgrondo"}
        child.send({"type": "reply", "id": id, "ref": asked["ref"], "value": stale})
        outcome = child.read()
    assert outcome["type"] == "failed" and "lease" in outcome["error"]
    assert conn.execute("SELECT max(cents) FROM accounts").fetchone() == (0,)
