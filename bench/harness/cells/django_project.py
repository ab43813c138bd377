"""A Django project: what its children cost beside Celery's, and how quickly it drains."""

import json
import os
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from kit.processes import descendants_of, send

from ..builds import BENCH
from ..cell import Bench, Run
from ..driver import RunFailed, megabytes, tail
from ..supervisor import children
from ..trial import ARGS, STALL, wait_for
from .drain import MOST_JOBS
from .features import Installation, installed

CHILDREN = 8
# With these, a process that has imported the project has about 280 MB.
PRODUCTS = 310_000
LOOK_UPS = 400
MANAGE = [sys.executable, str(BENCH / "python/manage.py"), "pgrondo", "run"]
CELERY = [sys.executable, "-m", "celery", "--app=shop.celery_tasks"]
SEND_TO_CELERY = f"""from shop.celery_tasks import app
for n in range({LOOK_UPS}): app.send_task("look_up", [n])"""


@dataclass
class Service:
    process: subprocess.Popen[bytes]
    folder: Path
    env: dict[str, str]
    log: IO[bytes]

    def check_alive(self) -> None:
        if self.process.poll() is not None:
            raise RunFailed(f"the worker ended: {tail(self.log)}")

    def noted(self, event: str) -> list[int]:
        """The process that each such event came from."""
        self.check_alive()
        path = self.folder / f"{event}.pids"
        return [int(pid) for pid in path.read_text().split()] if path.exists() else []

    def await_notes(self, event: str, count: int) -> None:
        wait_for(count, lambda: len(self.noted(event)), shortest_pause=0.01)

    def pids(self) -> list[int]:
        return [self.process.pid, *descendants_of(self.process.pid)]


@contextmanager
def running(db: Installation, command: list[str], queue: str, products: int) -> Iterator[Service]:
    env = db.env | {
        "BENCH_PRODUCTS": str(products),
        "BENCH_QUEUE": queue,
        "DJANGO_SETTINGS_MODULE": "shop.settings",
        "PGRONDO_BIN": db.binary,
        "PYTHONPATH": f"{db.env['PYTHONPATH']}:{BENCH / 'python'}",
    }
    with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryFile("a+b") as log:
        for box in ("inbox", "outbox"):
            Path(folder, box).mkdir()
        process = subprocess.Popen(
            command, cwd=folder, env=env, stdout=log, stderr=log, start_new_session=True
        )
        try:
            yield Service(process, Path(folder), env, log)
        finally:
            send(-process.pid, signal.SIGKILL)
            process.wait()


def processor_seconds(pid: int) -> float:
    """With those of its children that have ended, and of what it ran before an `exec`."""
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    return sum(map(int, fields[11:15])) / os.sysconf("SC_CLK_TCK")


def proportional_megabytes(pid: int) -> float:
    """PSS, which divides each shared page among the processes that share it."""
    rollup = Path(f"/proc/{pid}/smaps_rollup").read_text()
    return int(rollup.split("\nPss:")[1].split()[0]) * 1024 / 1e6


def start_children(side: str, bench: Bench) -> Run:
    """Counts every process of the service, the supervisor and its watchdog included."""
    run = [str(bench.build.binary), "run", *children(CHILDREN)]
    command = {
        "preload": [*run, "--preload", "--", *MANAGE],
        "manage.py": [*MANAGE, *children(CHILDREN)],
        "no-preload": [*run, "--", *MANAGE],
        "celery": [*CELERY, "worker", "--pool=prefork", f"--concurrency={CHILDREN}"],
    }[side]
    queue = "celery" if side == "celery" else "pgrondo"
    products = max(bench.jobs(PRODUCTS), LOOK_UPS)
    with installed(bench) as db, running(db, command, queue, products) as service:
        service.await_notes("started", CHILDREN)
        figures = {"cpu_s": sum(map(processor_seconds, service.pids()))}
        if queue == "celery":
            sender = [sys.executable, "-c", SEND_TO_CELERY]
            subprocess.run(sender, cwd=service.folder, env=service.env, check=True)
            for message in [*service.folder.glob("outbox/*")]:
                message.rename(service.folder / "inbox" / message.name)
        else:
            job = "pgrondo.enqueue('look_up', jsonb_build_object('n', n))"
            db.value(f"SELECT count({job}) FROM generate_series(0, {LOOK_UPS - 1}) n")
        service.await_notes("ran", LOOK_UPS)
        imports = service.noted("imported")
        figures["pss_mb"] = sum(map(proportional_megabytes, service.pids()))
        figures["one_process_mb"] = megabytes(service.noted("started")[0], peak=False)
        figures["imports"] = len(imports)

        before = sum(map(processor_seconds, service.pids()))
        os.kill(service.noted("started")[0], signal.SIGKILL)
        service.await_notes("started", CHILDREN + 1)
        figures["replace_cpu_s"] = sum(map(processor_seconds, service.pids())) - before
        figures["new_imports"] = len(service.noted("imported")) - len(imports)
    return Run(figures)


def drain(side: str, bench: Bench) -> Run:
    """Both sides have the default pool. The clock starts when a child has loaded its code."""
    jobs = bench.jobs(MOST_JOBS)
    bare = [str(bench.build.binary), "run", "--", sys.executable, str(BENCH / "python/tasks.py")]
    with installed(bench) as db:
        args = f"ARRAY(SELECT {ARGS} FROM generate_series(0, {jobs - 1}) n)"
        db.value(f"SELECT cardinality(pgrondo.enqueue_many('noop', {args}))")
        db.connection.execute("ANALYZE")
        bench.server.checkpoint()
        with running(db, MANAGE if side == "django" else bare, "pgrondo", 0) as service:

            def completed() -> int:
                service.check_alive()
                return int(db.value("SELECT completed FROM pgrondo.tally"))

            done = wait_for(jobs, completed, shortest_pause=0.01)
            done_by_the_calendar = time.time() - (time.monotonic() - done)
            service.process.terminate()
            service.process.wait(STALL)
            reports = [json.loads(file.read_text()) for file in service.folder.glob("*.json")]
    count, total = (sum(report[name] for report in reports) for name in ("count", "sum"))
    if (count, total) != (jobs, jobs * (jobs - 1) // 2):
        raise RunFailed(f"the {jobs:,} jobs did not each run once: {count:,} runs")
    seconds = done_by_the_calendar - min(report["began"] for report in reports)
    return Run({"per_s": jobs / seconds, "jobs": jobs})
