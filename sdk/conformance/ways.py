"""Starts a worker for one queue, in each way that an SDK can be run."""

import base64
import json
import socket
import sys
from contextlib import contextmanager

from rig import CHILDREN, HERE, Program, Supervisor

# Like npm and tsx, it closes descriptor 3 and stays the child's parent.
LAUNCHER = ["sh", "-c", 'exec 3<&-; "$@"; exit $?', "launcher"]
UV_RUN = [sys.executable, "-m", "uv", "run", "--no-project", "--offline", "--no-cache", "--python"]
BEFORE_THE_COMMAND = {
    "direct": ["--"],
    "launcher": ["--", *LAUNCHER],
    "uv": ["--", *UV_RUN, sys.executable],
    "preload": ["--preload", "--"],
}
RECEIVERS = {
    "python": [sys.executable, HERE / "children/over_http.py", "tasks"],
    "python-async": [sys.executable, HERE / "children/over_http.py", "async_tasks"],
    "node": CHILDREN["node"],
}
SECRET = "whsec_" + base64.b64encode(b"s" * 32).decode()


def start(url, queue, language, way, *flags, env=None):
    """One job runs at a time. The result's `process` is the one that a service manager starts."""
    if way == "in-process":
        options = {"queues": [queue], "flags": ["--poll=off", *flags]}
        return Program(url, CHILDREN[language], {"SERVE": json.dumps(options), **(env or {})})
    flags = [f"--queue={queue}", "--concurrency=1", *flags]
    if way == "http":
        return posting(url, language, flags, env or {})
    return Supervisor(url, *flags, *BEFORE_THE_COMMAND[way], *CHILDREN[language], env=env)


@contextmanager
def posting(url, language, flags, env):
    # It listens already, so a request waits for the receiver to start.
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port, descriptor = listener.getsockname()[1], listener.fileno()
        shared = {"JOBS_SECRET": SECRET, "no_proxy": "127.0.0.1"}
        env = {**shared, "LISTENER": str(descriptor), **env}
        flags = [*flags, f"--url=http://127.0.0.1:{port}/jobs", "--secret-env=JOBS_SECRET"]
        with (
            Program(url, RECEIVERS[language], env, pass_fds=[descriptor]),
            Supervisor(url, *flags, env=shared) as supervisor,
        ):
            yield supervisor
