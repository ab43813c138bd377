"""DBOS. A job is a workflow on a queue, and runs on a thread."""

import asyncio
import os
import threading
from concurrent.futures import ThreadPoolExecutor

import psycopg
from dbos import DBOS, DBOSClient
from serve import MAX_ATTEMPTS, PRIORITY, TIMEOUT_SECONDS, Args, Driver, serve, trace

QUEUE = VERSION = "bench"
POOL_SIZE = 25
COUNTS = """SELECT count(*) FILTER (WHERE status <> 'SUCCESS'),
    count(*) FILTER (WHERE status = 'SUCCESS') FROM dbos.workflow_status"""


def step(n: int) -> int:
    return n


class Dbos(Driver):
    def launch(self) -> None:
        counting, stored_step = threading.Lock(), DBOS.step()(step)

        def everyday(job: Args) -> dict[str, int]:
            self.note_start(job["n"])
            with counting:
                self.note_end(job["n"])
            return {"ok": job["n"]}

        def steps(job: Args) -> list[int]:
            results = [stored_step(job["n"]) for _ in range(3)]
            with counting:
                self.note_end(job["n"])
            return results

        config = {
            "name": "bench",
            "system_database_url": self.setup["url"],
            "sys_db_pool_size": POOL_SIZE,
            "application_version": VERSION,
            "executor_id": str(os.getpid()),
            "log_level": "ERROR",
        }
        DBOS(config=config)
        DBOS.workflow(name="everyday", max_recovery_attempts=MAX_ATTEMPTS)(everyday)
        DBOS.workflow(name="steps")(steps)
        DBOS.launch()

    def migrate(self) -> None:
        self.launch()
        poll = self.setup["poll_ms"] / 1000
        DBOS.register_queue(
            QUEUE, worker_concurrency=self.setup["slots"], polling_interval_sec=poll
        )
        DBOS.destroy()

    async def install(self) -> None:
        await asyncio.to_thread(self.migrate)

    async def connect(self, connections: int) -> None:
        url = self.setup["url"]
        self.client = DBOSClient(system_database_url=url, system_database_pool_size=connections)
        self.threads = ThreadPoolExecutor(connections)
        self.connection = psycopg.connect(url, autocommit=True)

    async def send(self, connection: int, job: Args) -> None:
        options = {
            "queue_name": QUEUE,
            "workflow_name": self.setup["shape"],
            "app_version": VERSION,
        }
        if self.everyday:
            options |= {
                "priority": PRIORITY,
                "workflow_timeout": TIMEOUT_SECONDS,
                "attributes": trace(job),
            }
        await asyncio.wrap_future(self.threads.submit(self.client.enqueue, options, job))

    async def send_many(self, jobs: list[Args]) -> None:
        """One at a time, which only loads a backlog and is never timed."""
        for job in jobs:
            await self.send(0, job)

    async def work(self) -> None:
        await asyncio.to_thread(self.launch)

    async def counts(self) -> dict[str, int]:
        live, completed = self.connection.execute(COUNTS).fetchall()[0]
        return {"live": live, "completed": completed}


serve(Dbos)
