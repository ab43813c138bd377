"""The faults. Each is a generator that yields once its cause is gone, and then tidies up.

Three lanes run side by side, so faults of different lanes overlap.
"""

import contextlib
import random
import signal
import time

import psycopg
from engine import wait_until
from kit.processes import children_of, send
from kit.server import answers

from .deployment import PATIENCE, Caller
from .logs import Tail, log_on_full_disk, noisy_kinds, stalled_log

SUPERVISED = ("python", "node", "exec")


class Lane:
    """`rest` is the longest pause between two of its faults, in seconds."""

    rest = 0.0

    def __init__(self, plan, site, fleet, canary, log_disk):
        self.plan, self.site, self.fleet = plan, site, fleet
        self.canary, self.ledger, self.log_disk = canary, canary.producer.ledger, log_disk
        self.random = random.Random(f"{plan.seed}-{type(self).__name__}")
        self.admin = Caller(lambda: self.site.primary.url)

    def close(self):
        self.admin.close()

    def outlast_lease_sometimes(self):
        is_long = self.random.random() < 0.2
        time.sleep(self.fleet.lease * 1.5 if is_long else self.random.uniform(0.1, 0.6))


class Processes(Lane):
    rest = 0.4

    def faults(self):
        faults = [
            *(self.kill_worker, self.freeze_worker, self.stop_worker, self.reload_worker),
            *(self.kill_child, self.kill_child, self.freeze_child),
        ]
        # The release promises nothing about its log.
        if all(worker.is_current for worker in self.fleet.workers):
            faults += [self.stall_log] + [self.fill_log_disk] * self.plan.disks
        return faults

    def worker(self, *languages):
        workers = [w for w in self.fleet.workers if not languages or w.language in languages]
        worker = self.random.choice(workers)
        self.fleet.assert_alive(worker)
        return worker

    def serving_worker(self, *languages):
        """One that has set up its signal handlers."""
        worker = self.worker(*languages)
        sql = "SELECT FROM pgrondo.workers WHERE info -> 'pid' = to_jsonb(%s::int)"
        wait_until("it beats", lambda: self.admin.rows(sql, worker.beating_pid()), PATIENCE)
        return worker

    def child(self):
        def any_child():
            children = self.worker(*SUPERVISED).children()
            return children and self.random.choice(children)

        return wait_until("a supervisor has a child", any_child, PATIENCE)

    def kill_worker(self):
        worker = self.worker()
        worker.stop(signal.SIGKILL)
        worker.start()
        yield

    def stop_worker(self):
        worker = self.serving_worker()
        worker.stop(signal.SIGTERM)
        worker.start()
        yield

    def reload_worker(self):
        if pid := self.serving_worker(*SUPERVISED).beating_pid():
            send(pid, signal.SIGHUP)
        yield

    def freeze_worker(self):
        worker = self.worker()
        worker.signal(signal.SIGSTOP)
        self.outlast_lease_sometimes()
        worker.signal(signal.SIGCONT)
        yield

    def kill_child(self):
        send(self.child(), signal.SIGKILL)
        yield

    def freeze_child(self):
        child = self.child()
        send(child, signal.SIGSTOP)
        time.sleep(self.random.uniform(0.1, 1))
        send(child, signal.SIGCONT)
        yield

    def stall_log(self):
        """A supervisor goes on. A Rust worker waits for its subscriber, and must lose nothing."""
        worker = self.serving_worker()
        with stalled_log(worker, self.canary) as log:
            self.canary.enqueue([worker.own_queue], ["flaky"])
            self.outlast_lease_sometimes()
            if worker.language in SUPERVISED:
                self.canary.probe([worker], "while its log was stalled", noisy_kinds(worker))
        yield
        self.canary.probe([worker], "after its log was stalled")
        if worker.logs_its_children:
            wait_until(
                f"{worker.name} says how much it dropped",
                lambda: b"records of the log were dropped" in log.read_bytes(),
            )

    def fill_log_disk(self):
        worker = self.serving_worker()
        with log_on_full_disk(worker, self.canary, self.log_disk) as log:
            self.outlast_lease_sometimes()
            self.canary.probe([worker], "while its log's disk was full", noisy_kinds(worker))
            tail = Tail(log)
        yield

        def logs_again():
            self.canary.probe([worker], "after its log's disk was full", ["flaky"])
            return tail.has("failed")

        wait_until(f"{worker.name} logs again", logs_again, PATIENCE)


class Network(Lane):
    rest = 0.8

    def faults(self):
        return [self.cut_links, self.half_close_links, self.lose_answers, self.stall_links]

    def some_links(self):
        links = wait_until("a link is open", self.site.proxy.links, PATIENCE)
        share = self.random.choice((0.1, 0.3, 1))
        return self.random.sample(links, max(1, int(len(links) * share)))

    def cut_links(self):
        for link in self.some_links():
            link.cut()
        yield

    def half_close_links(self):
        for link in self.some_links():
            link.half_close(self.random.randrange(2))
        yield

    def lose_answers(self):
        """The next call on each link is carried out, and the link is cut instead of answering."""
        links = self.some_links()
        for link in links:
            link.loses_answer = True
        time.sleep(0.3)
        for link in links:
            link.loses_answer = False
        yield

    def stall_links(self):
        """What was sent meanwhile arrives late, even if its sender has given up."""
        links = self.some_links()
        for link in links:
            link.flowing.clear()
        self.outlast_lease_sometimes()
        for link in links:
            link.flowing.set()
        yield


class Database(Lane):
    rest = 2.0
    snapshot = None
    rounds = 0

    def faults(self):
        faults = [
            *(self.kill_server, self.restart_server, self.kill_backend, self.terminate_backends),
            *(self.hold_old_snapshot, self.finish_late, self.migrate, self.pause_queue),
        ]
        if self.plan.disks:
            faults += [self.fill_data_disk, self.fill_wal_disk]
        # No other fault has any effect while these last, so they are rare.
        if self.plan.long and self.rounds % 8 == 0:
            faults += [self.kill_server_for_ten_leases, self.freeze_server_for_ten_leases]
        self.rounds += 1
        # PgBouncer keeps its connections, and knows of one server.
        is_pooled = self.site.route == "pgbouncer"
        return faults if is_pooled else [*faults, self.exhaust_connections, self.fail_over]

    def close(self):
        super().close()
        if self.snapshot:
            self.snapshot.close()

    def kill_server(self):
        self.site.primary.kill()
        self.site.primary.start()
        yield

    def restart_server(self):
        self.site.primary.stop()
        self.site.primary.start()
        yield

    def kill_server_for_ten_leases(self):
        self.site.primary.kill()
        time.sleep(10 * self.fleet.lease)
        self.site.primary.start()
        yield
        self.canary.probe(self.fleet.workers, "after the server was down for ten leases")

    def freeze_server_for_ten_leases(self):
        """Connections open and get no answer. What was sent on them is carried out afterwards."""
        postmaster = self.site.primary.process.pid
        send(postmaster, signal.SIGSTOP)
        backends = children_of(postmaster)
        try:
            for pid in backends:
                send(pid, signal.SIGSTOP)
            time.sleep(10 * self.fleet.lease)
        finally:
            for pid in (*backends, postmaster):
                send(pid, signal.SIGCONT)
        yield
        self.canary.probe(self.fleet.workers, "after the server was frozen for ten leases")

    def fill_data_disk(self):
        """Statements fail when a table must grow. A checkpoint may bring the server down."""
        server = self.site.primary
        tail = Tail(server.log)
        with server.data_disk.full():
            wait_until("a write fails", lambda: tail.has("No space left on device"), PATIENCE)
            time.sleep(self.random.uniform(0.5, self.fleet.lease * 1.5))
        server.start()
        yield
        self.canary.probe(self.fleet.workers, "after the server's disk was full")

    def fill_wal_disk(self):
        """The server panics when it needs a new segment, and may not recover until it has room."""
        server = self.site.primary
        tail = Tail(server.log)

        def has_panicked():
            with contextlib.suppress(psycopg.OperationalError):
                server.execute("SELECT pg_switch_wal()")
            return tail.has('PANIC:  could not write to file "pg_wal/')

        with server.wal_disk.full():
            wait_until("the server panics", has_panicked, PATIENCE)
            self.outlast_lease_sometimes()
        server.start()
        yield
        self.canary.probe(self.fleet.workers, "after the disk of the server's WAL was full")

    def kill_backend(self):
        """The server answers by ending all the others and replaying its log."""
        tail = Tail(self.site.primary.log)
        with contextlib.closing(psycopg.connect(self.site.primary.url)) as victim:
            died = f"(PID {victim.info.backend_pid}) was terminated"
            send(victim.info.backend_pid, signal.SIGKILL)
        wait_until("it notices", lambda: tail.has(died), PATIENCE)
        wait_until("it is back", lambda: answers(self.site.primary.url), PATIENCE)
        yield

    def terminate(self, roles, share):
        self.admin.rows(
            "SELECT pg_terminate_backend(pid) FROM pg_stat_activity"
            " WHERE usename = ANY (%s) AND random() < %s",
            *(roles, share),
        )

    def terminate_backends(self):
        self.terminate(["worker", "producer"], self.random.choice((0.2, 0.5, 1.0)))
        yield

    def exhaust_connections(self):
        url = self.site.url("operator", [self.site.primary.port])
        with contextlib.ExitStack() as hogs:
            for _ in range(2):
                with contextlib.suppress(psycopg.OperationalError):
                    while True:
                        hogs.enter_context(contextlib.closing(psycopg.connect(url)))
                self.terminate(["worker"], 0.5)
            time.sleep(1)
        yield

    def hold_old_snapshot(self):
        """It stays until the next such fault, or until the server next goes down."""
        if self.snapshot:
            self.snapshot.close()
        self.snapshot = psycopg.connect(self.site.primary.url, autocommit=True)
        self.snapshot.execute(
            "BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT count(*) FROM app.sale"
        )
        yield

    def fail_over(self):
        self.site.fail_over()
        yield
        self.site.replicate_synchronously()

    def migrate(self):
        wait_until("a migration lands", lambda: self.site.command("migrate").returncode == 0)
        yield

    def pause_queue(self):
        queue = self.random.choice(("bulk", "keyed", *self.fleet.languages))
        self.admin.call("pause", queue)
        time.sleep(0.5)
        self.admin.call("resume", queue)
        yield

    def finish_late(self):
        """A worker in SQL claims, falls silent, and finishes after its jobs were rescued."""

        def claim(db):
            db.heartbeat(lease="1s")
            taken = db.claim(5, self.random.choice(("bulk", "python", "exec", "rated")))
            return taken if taken.ids else None

        taken = wait_until("a claim finds jobs", lambda: self.admin.insist(claim), PATIENCE)
        yield
        held = "SELECT FROM pgrondo.running WHERE lease = %s"
        wait_until("they are rescued", lambda: not self.admin.rows(held, taken.lease), PATIENCE)
        refused = self.admin.insist(lambda db: db.finish(taken, outcome="completed", result="late"))
        self.ledger.stale_answers += [refused.get(job_id) for job_id in taken.ids]
