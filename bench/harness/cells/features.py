"""What waiting keys, a publish, a gather and followers of feeds cost. They need only the binary."""

import itertools
import json
import resource
import socket
import subprocess
import time
import uuid
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from io import BufferedReader
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import psycopg

from .. import systems
from ..cell import Bench, Run
from ..driver import RunFailed
from ..trial import ARGS, STALL, wait_for

SUBSCRIBERS = 10
OTHER_SESSIONS = """FROM pg_stat_activity WHERE datname = current_database()
    AND backend_type = 'client backend' AND pid <> pg_backend_pid()"""


class Installation:
    def __init__(self, bench: Bench, url: str, stack: ExitStack) -> None:
        self.binary, self.stack = str(bench.build.binary), stack
        self.env = systems.environment(bench.build) | {"DATABASE_URL": url}
        subprocess.run([self.binary, "migrate"], env=self.env, check=True, capture_output=True)
        self.connection = stack.enter_context(psycopg.connect(url, autocommit=True))
        self.worker = uuid.uuid4()

    def value(self, query: str, *params: object) -> Any:
        return self.connection.execute(query, params or None).fetchall()[0][0]

    def start(self, *words: str) -> subprocess.Popen[str]:
        process = subprocess.Popen(
            [self.binary, *words],
            env=self.env,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            text=True,
        )
        self.stack.enter_context(process)
        self.stack.callback(process.terminate)
        return process

    def claim(self, lease: int, jobs: int) -> list[int]:
        query = "SELECT ARRAY(SELECT id FROM pgrondo.claim('default', %s, %s, %s) WHERE id > 0)"
        return list(self.value(query, self.worker, lease, jobs))

    def finish(self, lease: int, ids: list[int], outcomes: list[dict[str, object]]) -> None:
        query = "SELECT count(*) FROM pgrondo.finish(%s::int8[], %s::int8[], %s::jsonb[])"
        if self.value(query, [lease] * len(ids), ids, [json.dumps(o) for o in outcomes]):
            raise RunFailed("a finish left jobs unchanged")


@contextmanager
def installed(bench: Bench) -> Iterator[Installation]:
    with ExitStack() as stack:
        yield Installation(bench, stack.enter_context(bench.server.fresh_database()).url, stack)


def processor_seconds(pids: list[int]) -> float:
    """To the nanosecond, where the ticks of `stat` would round an idle process to nothing."""
    tasks = (task for pid in pids for task in Path(f"/proc/{pid}/task").iterdir())
    return sum(int((task / "schedstat").read_text().split()[0]) for task in tasks) / 1e9


def waiting_keys(keys: int, bench: Bench) -> Run:
    """The processor time of an idle worker and its sessions, while each key waits for a token."""
    keys = min(keys, bench.jobs(keys))
    with installed(bench) as db:
        db.value("""SELECT pgrondo.configure_queue('default', '{"key_rate": "1/d"}')""")
        job = "jsonb_build_object('kind', 'k', 'options', jsonb_build_object('key', n / 2))"
        jobs = f"(SELECT jsonb_agg({job}) FROM generate_series(0, {2 * keys - 1}) n)"
        db.value(f"SELECT count(*) FROM pgrondo.enqueue_jobs({jobs})")
        leases = itertools.count(1)

        def keys_that_wait() -> int:
            ids = db.claim(lease := next(leases), 500)
            db.finish(lease, ids, [{"outcome": "completed"}] * len(ids))
            return int(db.value("SELECT count(*) FROM pgrondo.timer"))

        wait_for(keys, keys_that_wait)
        db.connection.execute("CALL pgrondo.maintain()")
        db.connection.execute("VACUUM ANALYZE")
        worker = db.start("run", "--exec", "--", "true")
        wait_for(1, lambda: db.value("SELECT count(*) FROM pgrondo.workers"), shortest_pause=0.1)
        # At any scale: upkeep comes back every second until the tally has been still for five.
        time.sleep(8)
        pids = [worker.pid, *db.value(f"SELECT array_agg(pid) {OTHER_SESSIONS}")]
        before, seconds = processor_seconds(pids), bench.seconds(20)
        time.sleep(seconds)
        used = processor_seconds(pids) - before
        if worker.poll() is not None or db.value("SELECT completed FROM pgrondo.tally") != keys:
            raise RunFailed("the worker ended, or a key started a job without a token")
    return Run({"cpu_ms": 1000 * used / seconds})


def producing(how: str, bench: Bench) -> Run:
    """The session's processor time for each transaction, which no wait for the disk blurs."""
    calls, jobs_each = bench.jobs(5_000), SUBSCRIBERS if how == "publish" else 1
    query = f"SELECT pgrondo.{how}('order.paid', {ARGS}) FROM (SELECT %s::int AS n) given"
    with installed(bench) as db:
        for n in range(SUBSCRIBERS):
            topic = "order.*" if n % 2 else "order.paid"
            db.value("SELECT pgrondo.subscribe(%s, %s, %s, %s)", f"s{n}", topic, f"k{n}", f"q{n}")
        session = [db.connection.info.backend_pid]
        for _warm_up_first in range(2):
            before = processor_seconds(session)
            for n in range(calls):
                db.connection.execute(query, [n], prepare=True)
            used = processor_seconds(session) - before
        if db.value("SELECT sum(enqueued) FROM pgrondo.tally") != 2 * calls * jobs_each:
            raise RunFailed("the number of jobs is wrong")
    return Run({"cpu_us": 1e6 * used / calls})


def gather(children: int, bench: Bench) -> Run:
    """A worker in SQL, with 100 slots, from the parent's call until it has all the results."""
    children = max(round(children * bench.scale), 10)
    call = json.dumps([{"kind": "child", "args": n} for n in range(children)])
    with installed(bench) as db:
        parent, parent_runs = db.value("SELECT pgrondo.enqueue('parent')"), 0
        began = time.monotonic()
        for lease in range(1, 100 + children):
            ids = db.claim(lease, 100)
            if parent not in ids:
                db.finish(lease, ids, [{"outcome": "completed", "result": job} for job in ids])
                continue
            parent_runs += 1
            query = "SELECT pgrondo.call_jobs(%s, %s, 'all', %s::jsonb)"
            if ended := db.value(query, lease, parent, call).get("jobs"):
                seconds = time.monotonic() - began
                if parent_runs != 2 or sum(job["result"] == job["id"] for job in ended) != children:
                    raise RunFailed(f"the parent ran {parent_runs} times, or lacks results")
                return Run({"child_us": 1e6 * seconds / children})
            db.finish(lease, ids, [{"outcome": "waiting", "calls": ["all"]}])
    raise RunFailed("the parent was never woken")


def read_until(stream: BufferedReader, wanted: bytes) -> None:
    while (line := stream.readline()).strip() != wanted:
        if not line:
            raise RunFailed(f"a feed ended before {wanted.decode()!r}")


def followers(bench: Bench) -> Run:
    """Each follows a job of its own through `pgrondo serve`, and must get every entry."""
    count, entries = bench.jobs(1_000), 5
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    with installed(bench) as db:
        db.value("SELECT pgrondo.enqueue_many('k', array_fill('0'::jsonb, ARRAY[%s::int]))", count)
        ids = db.claim(1, count)
        server = db.start("serve", "--listen", "0")
        assert server.stdout
        address = urlsplit(server.stdout.readline().strip())
        streams = []
        for job in ids:
            link = socket.create_connection((address.hostname, address.port), STALL)
            db.stack.enter_context(link)
            link.sendall(f"GET /api/jobs/{job}/feed HTTP/1.0\r\nHost: localhost\r\n\r\n".encode())
            streams.append(db.stack.enter_context(link.makefile("rb")))
        for stream in streams:
            read_until(stream, b"")

        emit = """SELECT count(*) FROM pgrondo.append_feed(
            %s::int8[], %s::int8[], %s::text[], %s::jsonb[])"""
        slowest, connections = 0.0, 0
        for seq in range(1, entries + 1):
            began = time.monotonic()
            db.value(emit, [1] * count, ids, ["emit"] * count, ["0"] * count)
            for stream in streams:
                read_until(stream, f"id: {seq}".encode())
            slowest = max(slowest, time.monotonic() - began)
            # Those that looked the jobs up, and have been idle since, are not the followers'.
            busy = f"SELECT count(*) {OTHER_SESSIONS} AND query_start > now() - %s * interval '1s'"
            connections = max(connections, db.value(busy, time.monotonic() - began))
        opened = db.value(f"SELECT count(*) {OTHER_SESSIONS}")
    return Run({"connections": connections, "opened": opened, "slowest_ms": 1000 * slowest})
