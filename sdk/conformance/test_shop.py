"""Runs examples/shop as its README says, and checks what the README claims."""

import os
import subprocess
import sys
from pathlib import Path
from zoneinfo import ZoneInfo

import psycopg
from kit.database import migrated_database
from pgrondo.testing import enqueued
from rig import PATIENCE, ROOT, Supervisor, app, wait_for

SHOP = ROOT / "examples/shop"


def most_at_once(jobs):
    return max(sum(o.started_at <= job.started_at < o.finished_at for o in jobs) for job in jobs)


def test_the_shop_does_what_its_readme_says():
    path = {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    with (
        migrated_database() as url,
        psycopg.connect(url, autocommit=True) as conn,
        Supervisor(url, cwd=SHOP, env=path) as supervisor,
    ):
        env = {**os.environ, "DATABASE_URL": url}
        demo = [sys.executable, "demo.py"]
        output = subprocess.check_output(demo, cwd=SHOP, env=env, text=True, timeout=PATIENCE)

        assert "customer 11: sold out" in output
        supervisor.log.says("We have your order", 10)
        assert len(enqueued(app, conn, kind="send_confirmation")) == 10

        parts = enqueued(app, conn, kind="value_product", state="completed")
        assert len(parts) == 100 and most_at_once(parts) == 2
        assert f"worth {sum(100 * sku * 10 for sku in range(1, 101))} cents" in output

        starts = sorted(job.started_at for job in enqueued(app, conn, kind="ship"))
        assert (starts[-1] - starts[0]).total_seconds() >= 0.8
        assert conn.execute("SELECT count(tracking) FROM orders").fetchone() == (10,)

        (report,) = enqueued(app, conn, kind="sales_report")
        assert report.state == "dead" and "time" in report.error

        (nightly,) = wait_for("the schedule", lambda: app.schedules(conn))
        assert nightly.next_at.astimezone(ZoneInfo("Europe/Berlin")).hour == 3
        assert supervisor.stop().count("We have your order") == 10
