"""pgqueuer, on asyncpg and uvloop. bench/README.md describes the protocol."""

import asyncio
import json
import sys
import time
from typing import Any

import asyncpg
import uvloop
from pgqueuer import AsyncpgDriver, Job, Queries, QueueManager

BULK_SIZE = 1_000
FILLER = "0123456789abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789abcd"
COUNTS = """SELECT (SELECT count(*) FROM pgqueuer) AS live,
    (SELECT count(*) FROM pgqueuer_log WHERE status = 'successful') AS completed"""


class Driver:
    """Each request is a method."""

    def __init__(self, setup: dict[str, Any], tasks: asyncio.TaskGroup) -> None:
        self.setup, self.tasks = setup, tasks
        self.nap = setup["nap_ms"] / 1000
        self.producers: list[Queries] = []
        self.sent = self.count = self.sum = 0
        self.starts: dict[int, float] | None = None

    async def open(self) -> Queries:
        return Queries(AsyncpgDriver(await asyncpg.connect(self.setup["url"])))

    def next_job(self) -> bytes:
        self.sent += 1
        return f'{{"n":{self.sent - 1},"filler":"{FILLER}"}}'.encode()

    async def handle(self, job: Job) -> None:
        n = json.loads(job.payload)["n"]
        if self.starts is not None:
            self.starts[n] = time.monotonic()
        if self.nap:
            await asyncio.sleep(self.nap)
        self.count += 1
        self.sum += n

    async def install(self) -> None:
        await (await self.open()).install()

    async def connect(self, connections: int) -> None:
        self.producers = [await self.open() for _ in range(connections)]

    async def bulk(self, jobs: int) -> None:
        for done in range(0, jobs, BULK_SIZE):
            size = min(BULK_SIZE, jobs - done)
            payloads = [self.next_job() for _ in range(size)]
            await self.producers[0].enqueue(["noop"] * size, payloads, [0] * size)

    async def singles(self, connections: int, seconds: float) -> None:
        end = time.monotonic() + seconds

        async def produce(producer: Queries) -> None:
            while time.monotonic() < end:
                await producer.enqueue("noop", self.next_job())

        await asyncio.gather(*map(produce, self.producers[:connections]))

    async def pickup(self, gaps: list[float]) -> dict[str, list[float]]:
        self.starts, calls = {}, {}
        for gap in gaps:
            await asyncio.sleep(gap)
            calls[self.sent] = time.monotonic()
            await self.producers[0].enqueue("noop", self.next_job())
        while self.count < self.sent:
            await asyncio.sleep(0.02)
        return {"ms": [(self.starts[n] - call) * 1000 for n, call in calls.items()]}

    async def work(self) -> None:
        worker, slots = QueueManager(await self.open()), self.setup["slots"]
        worker.entrypoint("noop")(self.handle)
        self.tasks.create_task(worker.run(batch_size=slots // 2, max_concurrent_tasks=slots))

    async def ran(self) -> dict[str, int]:
        return {"count": self.count, "sum": self.sum}

    async def counts(self) -> dict[str, int]:
        return dict((await self.producers[0].driver.fetch(COUNTS))[0])


async def serve() -> None:
    lines = asyncio.StreamReader()
    protocol = asyncio.StreamReaderProtocol(lines)
    await asyncio.get_running_loop().connect_read_pipe(lambda: protocol, sys.stdin)
    async with asyncio.TaskGroup() as tasks:
        driver = Driver(json.loads(sys.argv[1]), tasks)
        print("{}", flush=True)
        async for line in lines:
            request = json.loads(line)
            answer = await getattr(driver, request.pop("do"))(**request)
            print(json.dumps(answer or {"sent": driver.sent}), flush=True)
        sys.exit()


uvloop.run(serve())
