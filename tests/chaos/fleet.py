"""The worker processes. All run with the safety poll off."""

import os
import signal
import subprocess
import sys
from pathlib import Path

from kit.processes import send
from kit.programs import binary

HERE = Path(__file__).parent.resolve()
LANGUAGES = ("rust", "python", "exec")
SHARED_QUEUES = ("keyed", "capped", "rated", "cron")


def command_of(language, lease):
    queues = [language, *SHARED_QUEUES] + ([] if language == "exec" else ["bulk"])
    if language == "rust":
        return [binary().parent / "examples/chaos-worker", f"{lease}s", *queues]
    flags = [f"--queue={queue}" for queue in queues]
    flags += [f"--lease={lease}s", "--poll=off", "--grace=300ms", "--kill-after=1s"]
    if language == "exec":
        return [binary(), "run", *flags, "--concurrency=4", "--exec", "--", HERE / "task.sh"]
    flags += ["--jobs-per-child=1", "--max-children=4", "--min-children=2"]
    return [binary(), "run", *flags, "--", sys.executable, HERE / "tasks.py"]


class Worker:
    def __init__(self, fleet, language):
        self.fleet, self.language = fleet, language
        self.start()

    def start(self):
        fleet = self.fleet
        self.name = f"{self.language}-{len(fleet.names)}"
        environment = os.environ | {
            "CHAOS_WORKER": self.name,
            "DATABASE_URL": fleet.url,
            "HOME": str(fleet.folder),
            "LC_ALL": "C",
            "PYTHONPATH": str(HERE.parent.parent / "sdk/python/src"),
        }
        self.log = fleet.folder / f"{self.name}.log"
        with self.log.open("w") as log:
            self.process = subprocess.Popen(
                command_of(self.language, fleet.lease),
                cwd=fleet.folder,
                env=environment,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
        fleet.names.append((self.process.pid, self.name))

    def signal(self, number):
        self.process.send_signal(number)

    def stop(self, number):
        self.signal(number)
        self.process.wait(120)


class Fleet:
    def __init__(self, folder, url, lease, languages):
        self.folder, self.url, self.lease = folder, url, lease
        self.names = []
        self.workers = [Worker(self, language) for language in languages]

    def name_of(self, pid):
        return dict(self.names).get(pid)

    def assert_alive(self, worker):
        status = worker.process.poll()
        assert status is None, (
            f"{worker.name} exited with {status}: {worker.log.read_text()[-2000:]}"
        )

    def close(self):
        for worker in self.workers:
            if worker.process.poll() is None:
                send(worker.process.pid, signal.SIGKILL)
            worker.process.wait()
