"""Runs examples/agent as its README says, and checks what the README claims."""

import os
import subprocess
import sys
from pathlib import Path

import psycopg
from kit.database import migrated_database
from pgrondo.testing import enqueued
from rig import PATIENCE, ROOT, Supervisor, app, wait_for

AGENT = ROOT / "examples/agent"
ANSWER = "Tides rise twice a day. The highest are in the Bay of Fundy."


def ask(url, conn, reply):
    """Replies once the job is parked, and so has to run again. Returns what ask.py printed."""
    env = {**os.environ, "DATABASE_URL": url, "LOGNAME": "ada"}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "ask.py"], cwd=AGENT, env=env, **pipes) as asker:
        try:
            parked = "SELECT 1 FROM pgrondo.jobs, pgrondo.explain(id) WHERE reason = 'signal'"
            wait_for("the wait for a verdict", lambda: conn.execute(parked).fetchone())
            return asker.communicate(reply, PATIENCE)[0].splitlines()
        finally:
            asker.kill()


def test_the_agent_does_what_its_readme_says():
    path = {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    with (
        migrated_database() as url,
        psycopg.connect(url, autocommit=True) as conn,
        Supervisor(url, cwd=AGENT, env=path) as supervisor,
    ):
        assert ask(url, conn, "y\n") == [
            "[skipped paywall]",
            f"{ANSWER} ",
            "Approve? [y/N] [ada chose to approve]",
            f"result: {ANSWER}",
        ]
        calls = ("plan", "summarize almanac", "summarize atlas", "summarize paywall", "write")
        log = supervisor.log.says("model call: write")
        assert [log.count(f"model call: {call}") for call in calls] == [1] * 5

        (job,) = enqueued(app, conn, kind="research")
        tokens = [e.value.get("token") for e in app.watch(conn, job.id) if e.type == "emit"]
        assert tokens == [*(f"{word} " for word in ANSWER.split()), None]

        reads = enqueued(app, conn, kind="read")
        assert [(read.state, read.attempt) for read in reads] == [
            *[("completed", 1)] * 2,
            ("dead", 1),
        ]
        refused = app.attempts(conn, reads[0].id)[0]
        assert refused.outcome == "snoozed"
        assert min(read.started_at for read in reads) >= refused.retry_at
        # With the refused one they took 2,000 tokens: the burst, and what comes in a second.
        assert (max(read.started_at for read in reads) - refused.started_at).total_seconds() > 0.9

        assert ask(url, conn, "n\n")[-1] == "result: None"
