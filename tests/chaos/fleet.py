"""The worker processes. All run with the safety poll off."""

import base64
import collections
import json
import os
import signal
import socket
import subprocess
import sys
from pathlib import Path

from kit.processes import children_of, descendants_of, send
from kit.programs import binary

HERE = Path(__file__).parent.resolve()
LANGUAGES = ("rust", "python", "exec")
SHARED_QUEUES = ("keyed", "capped", "rated", "cron")
TASKS = [sys.executable, HERE / "tasks.py"]
# Like npm and tsx, it closes descriptor 3 and stays the child's parent.
LAUNCHER = ["sh", "-c", 'exec 3<&-; "$@"; exit $?', "launcher"]
# Like a serverless host, it starts another instance when one has died.
HOST = ["sh", "-c", 'while :; do "$@"; done', "host"]
SECRET = "whsec_" + base64.b64encode(b"c" * 32).decode()


class Worker:
    """`process` is the one that a service manager would start and signal."""

    language = way = "python"
    takes_bulk = True

    def __init__(self, fleet):
        self.fleet = fleet
        self.queues = [self.language, *SHARED_QUEUES] + ["bulk"] * self.takes_bulk
        self.flags = [f"--lease={fleet.lease}s", "--poll=off", "--grace=300ms"]
        self.start()

    def start(self):
        self.name = f"{self.way}-{len(self.fleet.names)}"
        self.log = self.fleet.folder / f"{self.name}.log"
        self.process = self.launch()
        self.fleet.names.append((self.process.pid, self.name))

    def launch(self):
        return self.run_children("--", *TASKS)

    def run_children(self, *words):
        return self.run("--kill-after=1s", "--max-children=4", "--min-children=2", *words)

    def run(self, *words):
        queues = [f"--queue={queue}" for queue in self.queues]
        return self.spawn([binary(), "run", *queues, *self.flags, *words])

    def spawn(self, command, pass_fds=(), **settings):
        environment = os.environ | {
            "CHAOS_SECRET": SECRET,
            "CHAOS_WORKER": self.name,
            "DATABASE_URL": self.fleet.url,
            "HOME": str(self.fleet.folder),
            "LC_ALL": "C",
            "PGRONDO_BIN": str(binary()),
            "PYTHONPATH": str(HERE.parent.parent / "sdk/python/src"),
            "no_proxy": "127.0.0.1",
        }
        with self.log.open("a") as log:
            return subprocess.Popen(
                command,
                cwd=self.fleet.folder,
                env=environment | settings,
                stdout=log,
                stderr=log,
                pass_fds=pass_fds,
                start_new_session=True,
            )

    def beating_pid(self):
        """Of the process that holds the leases."""
        return self.process.pid

    def children(self):
        return descendants_of(self.process.pid)

    def signal(self, number):
        self.process.send_signal(number)

    def stop(self, number):
        self.signal(number)
        self.process.wait(120)


class Rust(Worker):
    language = way = "rust"

    def launch(self):
        program = binary().parent / "examples/chaos-worker"
        return self.spawn([program, f"{self.fleet.lease}s", *self.queues])


class Exec(Worker):
    language = way = "exec"
    takes_bulk = False

    def launch(self):
        return self.run("--kill-after=1s", "--concurrency=4", "--exec", "--", HERE / "task.sh")


class BehindLauncher(Worker):
    way = "launcher"

    def launch(self):
        return self.run_children("--", *LAUNCHER, *TASKS)


class Preloaded(Worker):
    way = "preload"

    def launch(self):
        return self.run_children("--preload", "--", *TASKS)


class InProcess(Worker):
    """The application starts the binary, which is then its only child."""

    way = "in-process"

    def launch(self):
        flags = [*self.flags, "--kill-after=1s"]
        options = {"queues": self.queues, "concurrency": 4, "flags": flags}
        return self.spawn(TASKS, CHAOS_SERVE=json.dumps(options))

    def beating_pid(self):
        return next(iter(children_of(self.process.pid)), None)


class OverHttp(Worker):
    """Its child is the server that it posts to. That server's socket stays open if it is killed."""

    way = "http"
    takes_bulk = False

    def launch(self):
        with socket.create_server(("127.0.0.1", 0)) as listener:
            port, descriptor = listener.getsockname()[1], listener.fileno()
            self.host = self.spawn([*HOST, *TASKS], [descriptor], CHAOS_LISTENER=str(descriptor))
        url = f"http://127.0.0.1:{port}/jobs"
        return self.run("--concurrency=4", f"--url={url}", "--secret-env=CHAOS_SECRET")

    def children(self):
        return children_of(self.host.pid)

    def stop(self, number):
        super().stop(number)
        send(-self.host.pid, signal.SIGKILL)
        self.host.wait()


ONE_OF_EACH_LANGUAGE = (Rust, Worker, Exec)
EVERY_WAY = (*ONE_OF_EACH_LANGUAGE, Rust, Exec, BehindLauncher, Preloaded, InProcess, OverHttp)


class Fleet:
    def __init__(self, folder, url, lease, ways):
        self.folder, self.url, self.lease = folder, url, lease
        self.names = []
        self.workers = [way(self) for way in ways]

    def name_of(self, pid):
        if pid is None:
            return None
        beating = (worker.name for worker in self.workers if worker.beating_pid() == pid)
        return dict(self.names).get(pid) or next(beating, None)

    def assert_alive(self, worker):
        status = worker.process.poll()
        assert status is None, (
            f"{worker.name} exited with {status}: {worker.log.read_text()[-2000:]}"
        )

    def count_completions(self, endings):
        """By way. The ways share their queues, so one that never worked would go unnoticed."""
        runs = (ending.result for ending in endings if isinstance(ending.result, str))
        counts = collections.Counter(run.partition("/")[0].rpartition("-")[0] for run in runs)
        idle = [worker.way for worker in self.workers if not counts[worker.way]]
        assert not idle, f"no job was completed in these ways: {idle}"
        return {f"jobs completed by {worker.way}": counts[worker.way] for worker in self.workers}

    def close(self):
        for worker in self.workers:
            worker.stop(signal.SIGKILL)
