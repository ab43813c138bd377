"""What the conformance tests drive: the children, a real supervisor, and a scripted one."""

import json
import os
import signal
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

import pgrondo
from kit.log import Log
from kit.waiting import PATIENCE, wait_until

HERE = Path(__file__).parent
ROOT = HERE.parent.parent
CHILDREN = {
    "python": [sys.executable, str(HERE / "children/tasks.py")],
    "python-async": [sys.executable, str(HERE / "children/async_tasks.py")],
    "node": ["node", str(ROOT / "sdk/node/test/conformance-tasks.mjs")],
    "shell": ["sh", str(HERE / "children/tasks.sh")],
}
SDKS = ["python", "python-async", "node"]
app = pgrondo.App()


def wait_for(what, look):
    return wait_until(f"it sees {what}", look)


def is_running(pid):
    state = subprocess.run(["ps", "-o", "stat=", "-p", str(pid)], capture_output=True, text=True)
    return state.stdout.strip()[:1] not in ("", "Z")


class Program:
    """A process with a log, which is stopped as a service is."""

    def __init__(self, url, command, env=None, cwd=None, pass_fds=()):
        self.folder = tempfile.TemporaryDirectory()
        path = Path(self.folder.name, "log")
        with path.open("wb") as log:
            self.process = subprocess.Popen(
                command,
                env={**os.environ, "DATABASE_URL": url, **(env or {})},
                cwd=cwd or self.folder.name,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                pass_fds=pass_fds,
            )
        self.log = Log(path, self.process)

    def stop(self):
        """Returns the whole log."""
        self.process.send_signal(signal.SIGTERM)
        self.process.wait(PATIENCE)
        return self.log.whole()

    def __enter__(self):
        return self

    def __exit__(self, failure, *_):
        try:
            self.stop()
        finally:
            self.process.kill()
            self.log.show()
            self.folder.cleanup()


class Supervisor(Program):
    """`pgrondo run` with the safety poll off."""

    def __init__(self, url, *arguments, env=None, cwd=None):
        command = [os.environ["PGRONDO_BIN"], "run", "--poll=off", *arguments]
        super().__init__(url, command, env, cwd)


class Queue:
    """One queue, through the Python SDK."""

    def __init__(self, conn, name):
        self.conn, self.name = conn, name

    def add(self, kind, args=None, **options):
        return app.enqueue(self.conn, kind, args, queue=self.name, **options)

    def add_json(self, kind, text, **options):
        query = "SELECT pgrondo.enqueue(%s, %s::jsonb, %s, %s::jsonb)"
        return self.conn.execute(query, [kind, text, self.name, json.dumps(options)]).fetchone()[0]

    def job(self, id):
        return app.job(self.conn, id)

    def result(self, id):
        return app.wait(self.conn, id, timeout=PATIENCE)

    def ending(self, id):
        query = "SELECT state, error FROM pgrondo.results(ARRAY[%s::bigint])"
        return wait_for(f"job {id} to end", lambda: self.conn.execute(query, [id]).fetchone())

    def outcomes(self, id):
        return [attempt.outcome for attempt in app.attempts(self.conn, id)]

    def reason(self, id):
        return app.explain(self.conn, id).reason


class Script:
    """Plays the supervisor, to put a child in an exact situation."""

    def __init__(self, language, slots=1, env=None):
        self.socket, theirs = socket.socketpair()
        self.socket.settimeout(PATIENCE)
        env = {
            **(env or {}),
            "PGRONDO_FD": str(theirs.fileno()),
            "PGRONDO_JOBS_PER_CHILD": str(slots),
        }
        with theirs:
            self.process = subprocess.Popen(
                CHILDREN[language], env={**os.environ, **env}, pass_fds=[theirs.fileno()]
            )
        self.lines = self.socket.makefile("rb")
        self.hello = self.read()

    def send(self, *frames):
        self.socket.sendall(b"".join(encode(frame) for frame in frames))

    def read(self):
        return json.loads(self.lines.readline())

    def next(self):
        frame = self.read()
        return frame["type"], frame["id"]

    def hang_up(self):
        self.lines.close()
        self.socket.close()
        return self.process.wait(PATIENCE)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.hang_up()


def encode(frame):
    return json.dumps(frame, separators=(",", ":"), ensure_ascii=False).encode() + b"\n"


def job(id, kind, **args):
    about = {"kind": kind, "queue": "default", "attempt": 1, "max_attempts": 20}
    return {"type": "job", "id": id, **about, "args": args}
