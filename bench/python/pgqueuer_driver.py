"""pgqueuer, on asyncpg and uvloop."""

import asyncio
import json
from functools import partial

import asyncpg
from pgqueuer import AsyncpgDriver, Job, Queries, QueueManager
from pgqueuer.core.executors import DatabaseRetryEntrypointExecutor
from serve import MAX_ATTEMPTS, PRIORITY, Args, Driver, serve, trace

COUNTS = """SELECT (SELECT count(*) FROM pgqueuer) AS live,
    (SELECT count(*) FROM pgqueuer_log WHERE status = 'successful') AS completed"""
RETRYING = partial(DatabaseRetryEntrypointExecutor, max_attempts=MAX_ATTEMPTS)


def payload(job: Args) -> bytes:
    return f'{{"n":{job["n"]},"filler":"{job["filler"]}"}}'.encode()


class PgQueuer(Driver):
    async def open(self) -> Queries:
        return Queries(AsyncpgDriver(await asyncpg.connect(self.setup["url"])))

    async def handle(self, job: Job) -> None:
        n = json.loads(job.payload)["n"]
        self.note_start(n)
        if self.setup["nap_ms"]:
            await asyncio.sleep(self.setup["nap_ms"] / 1000)
        self.note_end(n)

    async def install(self) -> None:
        await (await self.open()).install()

    async def connect(self, connections: int) -> None:
        self.producers = [await self.open() for _ in range(connections)]

    async def send(self, connection: int, job: Args) -> None:
        options = {"priority": PRIORITY, "headers": trace(job)} if self.everyday else {}
        await self.producers[connection].enqueue("noop", payload(job), **options)

    async def send_many(self, jobs: list[Args]) -> None:
        await self.producers[0].enqueue(
            ["noop"] * len(jobs),
            [*map(payload, jobs)],
            [PRIORITY if self.everyday else 0] * len(jobs),
            headers=[*map(trace, jobs)] if self.everyday else None,
        )

    async def work(self) -> None:
        worker, slots = QueueManager(await self.open()), self.setup["slots"]
        worker.entrypoint("noop", executor_factory=RETRYING if self.everyday else None)(self.handle)
        self.tasks.create_task(worker.run(batch_size=slots // 2, max_concurrent_tasks=slots))

    async def counts(self) -> dict[str, int]:
        return dict((await self.producers[0].driver.fetch(COUNTS))[0])


serve(PgQueuer)
