"""Runs an app's jobs on the real binary: in the test's process, or in a program of its own."""

import os
import signal
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

from kit.log import Log
from kit.programs import binary
from kit.waiting import PATIENCE, wait_until

PROGRAMS = Path(__file__).parent / "programs"


class Jobs:
    """One queue. `run` starts a worker in this process, with the tasks declared by then."""

    def __init__(self, app, conn, url, queue, stack):
        self.app, self.conn, self.url, self.queue = app, conn, url, queue
        self._stack, self._worker = stack, None

    def work(self, concurrency=1, *flags):
        options = {"database_url": self.url, "flags": ["--poll=off", *flags]}
        return self.app.work(queues=[self.queue], concurrency=concurrency, **options)

    def start(self, concurrency=1):
        self._worker = self._worker or self._stack.enter_context(self.work(concurrency))

    def add(self, task, args=None, **options):
        options = {"max_attempts": 1, "backoff": 0.001, "queue": self.queue, **options}
        return self.app.enqueue(self.conn, getattr(task, "kind", task), args, **options)

    def run(self, task, args=None, **options):
        self.start()
        return self.add(task, args, **options)

    def result(self, id):
        return self.app.wait(self.conn, id, timeout=PATIENCE)

    def reaches(self, id, *states):
        def look():
            return (job := self.app.job(self.conn, id)).state in states and job

        return wait_until(f"job {id} is {' or '.join(states)}", look)

    def error(self, id):
        """Of a job that must die."""
        job = self.reaches(id, "completed", "dead", "cancelled")
        assert job.state == "dead"
        return job.error

    def outcomes(self, id):
        return [attempt.outcome for attempt in self.app.attempts(self.conn, id)]

    def signal(self, id, name, payload=None):
        self.app.signal(self.conn, id, name, payload)

    def wake(self, id):
        """Ends a snooze or a back-off now."""
        self.reaches(id, "scheduled", "retrying")
        self.app.retry(self.conn, id)

    @contextmanager
    def program(self, command, folder, *, env=None, **options):
        """Yields the process, with its `log`. It gets SIGTERM at the end."""
        path = Path(folder, "log")
        known = {"DATABASE_URL": self.url, "PGRONDO_SCHEMA": self.app.schema, "QUEUE": self.queue}
        with path.open("wb") as log:
            process = subprocess.Popen(
                command,
                env={**os.environ, **known, **(env or {})},
                cwd=folder,
                **{"stdin": subprocess.DEVNULL, "stdout": log, "stderr": log, **options},
            )
        process.log = Log(path, process)
        try:
            yield process
        finally:
            process.send_signal(signal.SIGTERM)
            try:
                process.wait(PATIENCE)
            finally:
                process.kill()
                process.log.show()

    def supervised(self, name, folder, *flags, launcher=(), env=None):
        """`pgrondo run` with one child, which runs programs/NAME.py."""
        pool = ["--poll=off", "--log-format=json", f"--queue={self.queue}", "--max-children=1"]
        child = [*launcher, sys.executable, str(PROGRAMS / f"{name}.py")]
        return self.program([binary(), "run", *pool, *flags, "--", *child], folder, env=env)
