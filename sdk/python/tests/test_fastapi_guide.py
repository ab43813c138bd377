"""The files of docs/guides/fastapi.md, run as they stand there."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pgrondo
import psycopg
from kit.database import scratch_database, shared_server_url
from kit.programs import ROOT
from kit.waiting import PATIENCE

MORE_TESTS = """
from fastapi.testclient import TestClient


def test_the_fixture_has_emptied_the_queue_and_its_settings(jobs):
    assert jobs.enqueued() == [] and app.queues(jobs.conn) == []
    app.enqueue(jobs.conn, "fulfil", unique_key="once", key="acme", delay="1h")
    app.pause(jobs.conn, "default")


test_and_does_so_again = test_the_fixture_has_emptied_the_queue_and_its_settings


def test_the_lifespan_runs_the_jobs(jobs):
    with TestClient(api) as client:
        id = client.post("/orders?total=5.10").json()
        assert client.get(f"/jobs/{id}/receipt").json()["total"] == "5.10"
        assert "charged" in client.get(f"/jobs/{id}/events").text
        assert client.get(f"/jobs/{id}/events", headers={"Last-Event-ID": "1"}).text == ""
"""


def test_the_guides_service_passes_its_tests(tmp_path):
    guide = (ROOT / "docs/guides/fastapi.md").read_text()
    (tmp_path / "shop").mkdir()
    for name, text in re.findall(r"```python\n# (\S+\.py)\n(.*?)```", guide, re.DOTALL):
        (tmp_path / name).write_text(text + MORE_TESTS * name.startswith("test_"))
    with scratch_database(shared_server_url()) as url:
        env = {"DATABASE_URL": url, "PYTHONPATH": str(Path(pgrondo.__file__).parents[1])}
        done = subprocess.run(
            [sys.executable, "-m", "pytest", "-q"],
            cwd=tmp_path,
            env=os.environ | env,
            capture_output=True,
            text=True,
            timeout=2 * PATIENCE,
        )
        assert "4 passed" in done.stdout and done.returncode == 0, done.stdout + done.stderr
        with psycopg.connect(url) as conn:
            assert conn.execute("SELECT is_paid FROM orders").fetchall() == [(True,), (True,)]
            left = conn.execute("SELECT nspname FROM pg_namespace WHERE nspname ~ 'pgrondo'")
            assert left.fetchall() == []
