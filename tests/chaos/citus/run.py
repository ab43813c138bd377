"""Transactions that span nodes, under faults and while the cluster grows."""

import collections
import json
import os
import random
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

import pgrondo
import psycopg
from kit.programs import ROOT, binary
from kit.waiting import wait_until

from ..ledger import Ending, Job, Ledger, Transaction
from .cluster import TENANTS, Cluster
from .setup import a_node_that_lacks_pgrondo_is_named

LEASE = 4
APP = pgrondo.App()


class Run:
    def __init__(self, cluster: Cluster, folder: Path, seconds: float, seed: int) -> None:
        self.cluster, self.folder, self.seconds, self.seed = cluster, folder, seconds, seed
        self.ledger, self.homes = Ledger(), cluster.homes()
        shard = cluster.shard_of(TENANTS[0])
        # Order does not hold across a move, so these tenants' jobs have no key.
        self.movers = [tenant for tenant in TENANTS if cluster.shard_of(tenant) == shard]
        self.over = threading.Event()
        # Odd while a fault may fail a transaction.
        self.phase = 0
        self.spanning = 0

    def execute(self) -> Ledger:
        with ExitStack() as stack:
            self.start_worker()
            stack.callback(lambda: (self.worker.terminate(), self.worker.wait()))
            self.start_rust_worker()
            stack.callback(self.stop_rust_worker)
            threads = stack.enter_context(ThreadPoolExecutor(2))
            stack.callback(self.over.set)
            producers = [threads.submit(self.produce, name) for name in "ab"]
            kills = self.kill_a_node, self.kill_the_worker, self.kill_the_coordinator
            for event in (*kills, self.replace_a_node):
                self.await_service()
                self.phase += 1
                event()
                self.await_service()
                self.phase += 1
            self.add_a_node_and_move_a_shard()
            self.await_service()
            self.add_and_remove_a_node()
            self.over.set()
            for producer in producers:
                producer.result()
            self.settle()
        self.close_the_books()
        return self.ledger

    def start_worker(self) -> None:
        self.write_urls()
        flags = ["--citus", f"--lease={LEASE}s", "--poll=off", "--concurrency=8"]
        child = [sys.executable, "-m", f"{__package__}.tasks"]
        env = {
            "DATABASE_URL": self.cluster.url("worker"),
            "PYTHONPATH": os.pathsep.join([str(ROOT / "sdk/python/src"), str(ROOT / "tests")]),
        }
        with (self.folder / "worker.log").open("a") as log:
            self.worker = subprocess.Popen(
                [binary(), "run", *flags, "--jobs-per-child=8", "--", *child],
                cwd=self.folder,
                env=os.environ | env,
                stdout=log,
                stderr=log,
            )

    def start_rust_worker(self) -> None:
        with (self.folder / "rust.log").open("a") as log:
            self.rust_worker = subprocess.Popen(
                [binary().parent / "examples/citus-worker"],
                env=os.environ | {"DATABASE_URL": self.cluster.url("worker")},
                stdout=log,
                stderr=log,
            )

    def stop_rust_worker(self) -> None:
        self.rust_worker.terminate()
        assert self.rust_worker.wait() == 0, "the Rust worker has failed"

    def await_rust_worker(self, node: str) -> None:
        [(id,)] = self.cluster.rows("SELECT pgrondo.enqueue('where', '{}', 'rust')", node)
        sql = f"SELECT result FROM pgrondo.results('{{{id}}}'::bigint[])"
        ended = wait_until(f"Rust serves {node}", lambda: self.cluster.rows(sql, node))
        assert ended == [(node,)]

    def write_urls(self) -> None:
        urls = {name: self.cluster.url("worker", name) for name in self.cluster.servers}
        (self.folder / "new.json").write_text(json.dumps(urls))
        (self.folder / "new.json").replace(self.folder / "urls.json")

    def produce(self, name: str) -> None:
        dice, conn = random.Random(f"{self.seed}-{name}"), None
        while not self.over.wait(0.03):
            phase, [n] = self.phase, self.ledger.numbers()
            transaction = Transaction(n)
            try:
                conn = conn or psycopg.connect(self.cluster.url("producer"))
                tenants = dice.sample(TENANTS, dice.randint(1, 3))
                for tenant in tenants:
                    self.sell(conn, transaction, tenant, dice, key=f"{name}-{tenant}")
                if dice.random() < 0.1:
                    conn.rollback()
                else:
                    transaction.outcome = "in doubt"
                    conn.commit()
                    transaction.outcome = "committed"
                    self.spanning += len({job.sees for job in transaction.jobs} - {None}) > 1
            except psycopg.Error:
                if phase == self.phase and phase % 2 == 0:
                    raise
                conn = conn and conn.close()
            self.ledger.record(transaction)
        if conn:
            conn.close()

    def sell(
        self,
        conn: psycopg.Connection,
        transaction: Transaction,
        tenant: int,
        dice: random.Random,
        key: str,
    ) -> None:
        [n], home = self.ledger.numbers(), self.homes[tenant]
        job = Job(n, "effect" if dice.random() < 0.2 else "work", "default")
        if tenant not in self.movers and dice.random() < 0.3:
            job.key, job.key_limit = key, 1
        transaction.jobs.append(job)
        conn.execute("INSERT INTO app.sale VALUES (%s, %s)", [tenant, transaction.n])
        options = {"tenant": tenant, "key": job.key, "key_limit": job.key_limit, "backoff": "100ms"}
        job.id = APP.enqueue(conn, job.kind, {"tenant": tenant, "n": n}, **options)
        job.sees = home if self.homes[tenant] == home else None

    def await_service(self) -> None:
        """Lets the load run, and waits until each node with tenants has completed a newer job."""
        [since] = self.ledger.numbers()
        time.sleep(self.seconds)
        sql = f"SELECT FROM pgrondo.jobs WHERE state = 'completed' AND args -> 'n' > '{since}'"
        for name in set(self.homes.values()):
            wait_until(f"{name} is served", lambda name=name: self.cluster.rows(sql, name))
            self.await_rust_worker(name)

    def kill_a_node(self) -> None:
        self.cluster.servers["node2"].kill()
        time.sleep(LEASE * 1.5)
        self.cluster.servers["node2"].start()

    def replace_a_node(self) -> None:
        """The workers are told nothing."""
        self.cluster.fail_over("node1")
        self.write_urls()

    def kill_the_worker(self) -> None:
        self.worker.send_signal(signal.SIGKILL)
        self.worker.wait()
        self.start_worker()

    def kill_the_coordinator(self) -> None:
        self.cluster.coordinator.kill()
        # A node takes enqueues for any tenant, and the worker needs no coordinator to serve them.
        job = self.enqueue_one(TENANTS[0], on="node1")
        ended = f"SELECT FROM pgrondo.results('{{{job.id}}}'::bigint[])"
        wait_until("a job runs meanwhile", lambda: self.cluster.rows(ended, job.sees))
        self.cluster.coordinator.start()

    def enqueue_one(self, tenant: int, on: str, **options: str) -> Job:
        first, n = self.ledger.numbers(2)
        job = Job(n, "effect", "default", sees=self.homes[tenant])
        with psycopg.connect(self.cluster.url("producer", on)) as conn:
            conn.execute("INSERT INTO app.sale VALUES (%s, %s)", [tenant, first])
            job.id = APP.enqueue(
                conn, job.kind, {"tenant": tenant, "n": n}, tenant=tenant, **options
            )
        self.ledger.record(Transaction(first, "committed", [job]))
        return job

    def add_a_node_and_move_a_shard(self) -> None:
        """No transaction may fail for this. The worker is told nothing."""
        cluster, tenant = self.cluster, self.movers[0]
        new = cluster.add_node()
        self.write_urls()
        a_node_that_lacks_pgrondo_is_named(cluster, new)
        assert cluster.install().count("installed at") == 1
        waiting = self.enqueue_one(tenant, on="coordinator", delay="1d")
        self.homes |= dict.fromkeys(self.movers)
        cluster.move(cluster.shard_of(tenant), new)
        self.homes = cluster.homes()
        assert self.homes[tenant] == new
        assert cluster.rows(f"SELECT pgrondo.retry({waiting.id})", waiting.sees) == [(True,)]

    def add_and_remove_a_node(self) -> None:
        cluster, workers = self.cluster, "SELECT FROM pgrondo.workers"
        new = cluster.add_node()
        cluster.install()
        wait_until("both workers have come", lambda: len(cluster.rows(workers, new)) == 2)
        cluster.rows(f"SELECT citus_remove_node('127.0.0.1', {cluster.servers[new].port})")
        wait_until("they have left", lambda: not cluster.rows(workers, new))

    def settle(self) -> None:
        everywhere = self.cluster.everywhere
        wait_until("no commit is pending", lambda: not everywhere("SELECT FROM pg_prepared_xacts"))
        live = "SELECT FROM pgrondo.tally WHERE queue = 'default' AND live > 0"
        wait_until("every job has ended", lambda: not everywhere(live))
        assert self.worker.poll() is None, "the worker has ended"

    def close_the_books(self) -> None:
        ledger, rows, everywhere = self.ledger, self.cluster.rows, self.cluster.everywhere
        self.sales = collections.Counter(n for (n,) in rows("SELECT n FROM app.sale"))
        ledger.sales = set(self.sales)
        ledger.effects = collections.Counter(n for (n,) in rows("SELECT n FROM app.effect"))
        endings = (
            "SELECT (args -> 'n')::int, state, result FROM pgrondo.jobs WHERE queue = 'default'"
        )
        for n, state, result in everywhere(endings):
            ledger.endings[n] = Ending(state, result, 1, None, None)
        counts = "enqueued, completed, cancelled, dead"
        tallies = everywhere(f"SELECT {counts} FROM pgrondo.tally WHERE queue = 'default'")
        ledger.tally = {"default": tuple(map(sum, zip(*tallies, strict=True)))}
        ledger.read_journals(self.folder)
