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
from release.releases import working_tree

HERE = Path(__file__).parent.resolve()
SHARED_QUEUES = ("keyed", "capped", "rated", "cron")
# Like npm and tsx, it closes descriptor 3 and stays the child's parent.
LAUNCHER = ["sh", "-c", 'exec 3<&-; "$@"; exit $?', "launcher"]
# Like a serverless host, it starts another instance when one has died.
HOST = ["sh", "-c", 'while :; do "$@"; done', "host"]
SECRET = "whsec_" + base64.b64encode(b"c" * 32).decode()


class Worker:
    """It outlasts restarts. `process` is the one that a service manager would start and signal."""

    language, way = "python", "direct"
    takes_bulk = logs_its_children = True
    # Whether the release can run in this way.
    is_released = True
    jobs_per_child = 1

    def __init__(self, fleet, build):
        self.fleet, self.build = fleet, build
        self.own_queue = f"only-{len(fleet.workers)}-{self.language}-{self.way}"
        self.queues = [self.language, self.own_queue, *SHARED_QUEUES] + ["bulk"] * self.takes_bulk
        self.flags = [f"--lease={fleet.lease}s", "--poll=off", "--grace=300ms"]
        self.start()

    @property
    def is_current(self):
        return self.build == working_tree()

    @property
    def tasks(self):
        if self.language == "node":
            return ["node", HERE / "tasks.mjs"]
        return [sys.executable, self.build.source / "tests/chaos/tasks.py"]

    def start(self, output=None):
        """Its stdout and stderr go to `output`, or else to its log."""
        title = "released-" * (not self.is_current) + f"{self.language}-{self.way}"
        self.name = f"{title}-{len(self.fleet.names)}"
        self.log = self.fleet.folder / f"{self.name}.log"
        self.log.touch()
        self.output = output or self.log
        self.process = self.launch()
        self.fleet.names.append((self.process.pid, self.name))

    def upgrade(self):
        self.stop(signal.SIGTERM)
        self.build = working_tree()
        self.start()

    def launch(self):
        return self.run_children("--", *self.tasks)

    def run_children(self, *words):
        most = 4 if self.jobs_per_child == 1 else 2
        size = [f"--max-children={most}", f"--min-children={most // 2}"]
        return self.run("--kill-after=1s", f"--jobs-per-child={self.jobs_per_child}", *size, *words)

    def run(self, *words):
        queues = [f"--queue={queue}" for queue in self.queues]
        return self.spawn([self.build.binary, "run", *queues, *self.flags, *words])

    def spawn(self, command, pass_fds=(), output=None, **settings):
        environment = os.environ | {
            "CHAOS_NODE_SDK": str(self.build.source / "sdk/node"),
            "CHAOS_SECRET": SECRET,
            "CHAOS_WORKER": self.name,
            "DATABASE_URL": self.fleet.url,
            "HOME": str(self.fleet.folder),
            "LC_ALL": "C",
            "PGRONDO_BIN": str(self.build.binary),
            "PYTHONPATH": str(self.build.source / "sdk/python/src"),
            "no_proxy": "127.0.0.1",
        }
        with (output or self.output).open("ab") as log:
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
    language, way = "rust", "library"
    logs_its_children = False

    def launch(self):
        program = self.build.binary.parent / "examples/chaos-worker"
        return self.spawn([program, f"{self.fleet.lease}s", *self.queues])


class Exec(Worker):
    language = "exec"
    takes_bulk = False

    def launch(self):
        return self.run("--kill-after=1s", "--concurrency=4", "--exec", "--", HERE / "task.sh")


class BehindLauncher(Worker):
    way = "launcher"
    is_released = False

    def launch(self):
        return self.run_children("--", *LAUNCHER, *self.tasks)


class Preloaded(Worker):
    way = "preload"
    is_released = False

    def launch(self):
        return self.run_children("--preload", "--", *self.tasks)


class InProcess(Worker):
    """The application starts the binary, which is then its only child."""

    way = "in-process"
    is_released = logs_its_children = False

    def launch(self):
        flags = [*self.flags, "--kill-after=1s"]
        options = {"queues": self.queues, "concurrency": 4, "flags": flags}
        return self.spawn(self.tasks, CHAOS_SERVE=json.dumps(options))

    def beating_pid(self):
        return next(iter(children_of(self.process.pid)), None)


class OverHttp(Worker):
    """Its child is the server that it posts to. That server's socket stays open if it is killed."""

    way = "http"
    takes_bulk = is_released = logs_its_children = False

    def launch(self):
        with socket.create_server(("127.0.0.1", 0)) as listener:
            port, descriptor = listener.getsockname()[1], listener.fileno()
            command = [*HOST, *self.tasks]
            self.host = self.spawn(command, [descriptor], self.log, CHAOS_LISTENER=str(descriptor))
        url = f"http://127.0.0.1:{port}/jobs"
        return self.run("--concurrency=4", f"--url={url}", "--secret-env=CHAOS_SECRET")

    def children(self):
        return children_of(self.host.pid)

    def stop(self, number):
        super().stop(number)
        send(-self.host.pid, signal.SIGKILL)
        self.host.wait()


class Node(Worker):
    """Node cannot fork, so it has every way but preload."""

    language = "node"
    jobs_per_child = 4


class NodeBehindLauncher(Node, BehindLauncher):
    jobs_per_child = 1


class NodeInProcess(Node, InProcess):
    pass


class NodeOverHttp(Node, OverHttp):
    pass


SMALL_FLEET = (Rust, Worker, Exec)
USUAL_FLEET = (*SMALL_FLEET, Node, Rust, Exec, BehindLauncher, Preloaded, InProcess, OverHttp)
WHOLE_FLEET = (*USUAL_FLEET, NodeBehindLauncher, NodeInProcess, NodeOverHttp)


def languages_of(ways):
    return [*dict.fromkeys(way.language for way in ways)]


class Fleet:
    def __init__(self, folder, url, lease, ways, build=None):
        self.folder, self.url, self.lease = folder, url, lease
        self.languages = languages_of(ways)
        self.names, self.workers = [], []
        for way in ways:
            self.add(way, build or working_tree())

    def add(self, way, build):
        self.workers.append(way(self, build))

    def name_of(self, pid):
        """Of a process that runs or has just ended. A long run uses each pid more than once."""
        if pid is None:
            return None
        beating = (worker.name for worker in self.workers if worker.beating_pid() == pid)
        return dict(self.names[-20:]).get(pid) or next(beating, None)

    def assert_alive(self, worker):
        status = worker.process.poll()
        assert status is None, (
            f"{worker.name} exited with {status}: {worker.log.read_text()[-2000:]}"
        )

    def count_completions(self, endings):
        """By way. The ways share their queues, so one that never worked would go unnoticed."""
        runs = (ending.result for ending in endings if isinstance(ending.result, str))
        counts = collections.Counter(run.partition("/")[0].rpartition("-")[0] for run in runs)
        titles = sorted({name.rpartition("-")[0] for _, name in self.names})
        idle = [title for title in titles if not counts[title]]
        assert not idle, f"no job was completed in these ways: {idle}"
        return {f"completed by {title}": counts[title] for title in titles}

    def close(self):
        for worker in self.workers:
            worker.stop(signal.SIGKILL)
