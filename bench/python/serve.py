"""What the Python drivers share. bench/README.md describes the protocol."""

import asyncio
import json
import sys
import time
from abc import ABC, abstractmethod
from typing import Any, TypedDict

import uvloop

BULK_SIZE = 1_000
FILLER = "0123456789abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789abcd"
MAX_ATTEMPTS, PRIORITY, TIMEOUT_SECONDS = 5, 2, 30
LONGEST_REQUEST = 1 << 24


class Args(TypedDict):
    n: int
    filler: str


def trace(job: Args) -> dict[str, str]:
    return {"traceparent": f"00-{job['n'] + 1:032x}-00f067aa0ba902b7-01"}


class Driver(ABC):
    """Each request is a method."""

    def __init__(self, setup: dict[str, Any], tasks: asyncio.TaskGroup) -> None:
        self.setup, self.tasks = setup, tasks
        self.everyday = setup["shape"] == "everyday"
        self.sent = self.count = self.sum = 0
        self.started: list[tuple[int, float]] = []

    @abstractmethod
    async def send(self, connection: int, job: Args) -> None: ...

    @abstractmethod
    async def send_many(self, jobs: list[Args]) -> None: ...

    def next_job(self) -> Args:
        self.sent += 1
        return {"n": self.sent - 1, "filler": FILLER}

    def note_start(self, n: int) -> None:
        if self.setup["timed"]:
            self.started.append((n, time.monotonic()))

    def note_end(self, n: int) -> None:
        self.count += 1
        self.sum += n

    async def bulk(self, jobs: int) -> None:
        for done in range(0, jobs, BULK_SIZE):
            await self.send_many([self.next_job() for _ in range(min(BULK_SIZE, jobs - done))])

    async def singles(self, connections: int, seconds: float) -> None:
        end = time.monotonic() + seconds

        async def produce(connection: int) -> None:
            while time.monotonic() < end:
                await self.send(connection, self.next_job())

        await asyncio.gather(*map(produce, range(connections)))

    async def timed(self, connections: int, due: list[float], deadline: float) -> dict[str, Any]:
        calls: list[float] = []

        async def produce(connection: int) -> None:
            while len(calls) < len(due) and time.monotonic() < deadline:
                index, job = len(calls), self.next_job()
                calls.append(0)
                # uvloop rounds a sleep to milliseconds, so it may end early.
                while (wait := due[index] - time.monotonic()) > 0:
                    await asyncio.sleep(max(wait, 0.001))
                calls[index] = time.monotonic()
                await self.send(connection, job)

        await asyncio.gather(*map(produce, range(connections)))
        return {"calls": calls}

    async def starts(self) -> dict[str, Any]:
        return {"starts": self.started}

    async def ran(self) -> dict[str, int]:
        return {"count": self.count, "sum": self.sum}


async def answer_requests(system: type[Driver]) -> None:
    lines = asyncio.StreamReader(LONGEST_REQUEST)
    protocol = asyncio.StreamReaderProtocol(lines)
    await asyncio.get_running_loop().connect_read_pipe(lambda: protocol, sys.stdin)
    async with asyncio.TaskGroup() as tasks:
        driver = system(json.loads(sys.argv[1]), tasks)
        print("{}", flush=True)
        async for line in lines:
            request = json.loads(line)
            answer = await getattr(driver, request.pop("do"))(**request)
            print(json.dumps(answer or {"sent": driver.sent}), flush=True)
        sys.exit()


def serve(system: type[Driver]) -> None:
    uvloop.run(answer_requests(system))
