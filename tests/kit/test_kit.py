"""What the kit promises, where no other test would notice a failure."""

import subprocess
import sys
import time
from pathlib import Path

import psycopg

from kit.programs import ROOT
from kit.proxy import Proxy
from kit.server import answers
from kit.waiting import wait_until


def test_a_slow_link_delays_each_way_and_carries_everything(db, url):
    with (
        Proxy([db.conn.info.port], delay=0.05, notes_statements=True) as proxy,
        psycopg.connect(url, port=proxy.ports[0], sslmode="disable", autocommit=True) as conn,
    ):
        began = time.monotonic()
        conn.execute("SELECT 1")
        assert time.monotonic() - began >= 0.1
        text = "é" * 1_000_000
        assert conn.execute("SELECT %s::text", [text]).fetchone() == (text,)
        assert proxy.statements == ["SELECT 1", "SELECT $1::text"]


def test_a_server_ends_when_the_process_that_started_it_is_killed():
    program = (
        "from kit.server import private_server\n"
        "with private_server() as server: print(server.url, server.folder, flush=True); input()"
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", program], cwd=ROOT / "tests", **pipes) as starter:
        url, folder = starter.stdout.readline().split()
        assert answers(url)
        starter.kill()
    wait_until("the server has gone", lambda: not Path(folder).exists())
    assert not answers(url)
