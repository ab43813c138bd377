"""A lasting child for the supervisor's tests, which can misbehave as no SDK would.

It leaves notes in files of the working directory, and a job's kind says what to do.
"""

import collections
import json
import os
import signal
import socket
import subprocess
import sys
import threading
import time
from pathlib import Path

channel = socket.socket(fileno=int(os.environ["PGRONDO_FD"]))
channel.set_inheritable(False)
writing = threading.Lock()
changed = threading.Condition()
waiting = collections.deque()
stops = {}
replies = {}


def write(line):
    with writing:
        channel.sendall(line.encode() + b"\n")


def note(name, text):
    with open(name, "a") as file:
        file.write(f"{text}\n")


def wait_for_file(name):
    while not Path(name).exists():
        time.sleep(0.005)


def is_alive(pid):
    try:
        return ") Z " not in Path(f"/proc/{pid}/stat").read_text()
    except OSError:
        return False


def start_subprocesses():
    """Notes any survivor of an earlier attempt, and then this attempt's processes."""
    if Path("pids").exists():
        for pid in filter(is_alive, Path("pids").read_text().split()):
            note("survivors", pid)
    sleepers = [subprocess.Popen(["sleep", "600"], start_new_session=new) for new in (False, True)]
    note("pids", "\n".join(str(pid) for pid in [os.getpid(), *(it.pid for it in sleepers)]))


def run(job, line):
    """Returns the job's result as JSON text, or None if it has answered by itself."""
    id, kind, args = job["id"], job["kind"], job["args"]
    raw_args = line[line.index(',"args":') + 8 : -2]
    if kind == "echo":
        return raw_args
    if kind == "frame":
        return line.strip()
    if kind == "answer":
        return write(f'{{"id":{id},{raw_args[1:]}')
    if kind == "ask":
        write(f'{{"id":{id},"ref":{id},{raw_args[1:]}')
        with changed:
            changed.wait_for(lambda: id in replies)
            return replies.pop(id)
    if kind == "hold":
        write(f'{{"type":"progress","id":{id},"fraction":0.5,"message":"half"}}')
        note("holding", f"{os.getpid()}")
        wait_for_file(args.get("until", "go"))
    elif kind == "crash":
        wait_for_file(args.get("after", "."))
        print("about to crash", file=sys.stderr, flush=True)
        signal.raise_signal(signal.SIGKILL)
    elif kind == "spin":
        start_subprocesses()
        while True:
            pass
    elif kind == "yield":
        start_subprocesses()
        with changed:
            changed.wait_for(lambda: id in stops)
        return write(f'{{"type":"stopped","id":{id},"error":"heard {stops[id]}"}}')
    elif kind == "talk":
        print(f"out {id}", flush=True)
        print(f"err {id} \x1b[2J", file=sys.stderr, flush=True)
        write(f'{{"type":"log","id":{id},"level":"warn","message":"frame {id}"}}')
    elif kind == "script":
        for step in args["steps"]:
            if isinstance(step, str):
                # In one write, as Node prints a stack. `print` sends its line end apart.
                os.write(2, f"{step}\n".encode())
            else:
                write(json.dumps({"id": id} | step))
        return None
    elif kind == "flood":
        for megabyte in range(args["megabytes"]):
            os.write(1, (b"x" * 999 + b"\n") * 1000 if megabyte % 4 == 0 else b"x" * 1_000_000)
    elif kind == "garble":
        return write("this is no frame")
    elif kind == "oversize":
        return '"' + "x" * (64 << 20) + '"'
    elif kind == "pause":
        with writing:
            channel.sendall(f'{{"type":"completed","id":{id},"result":"{"x" * 2_000_000}'.encode())
            note("paused", id)
            wait_for_file("go")
            return channel.sendall(b'"}\n')
    elif kind == "step":
        write(f'{{"type":"save_step","id":{id},"ref":{id},"name":"a","result":[1]}}')
        with changed:
            changed.wait_for(lambda: id in replies)
            del replies[id]
        if job["attempt"] > 1:
            return line.strip()
        return write(f'{{"type":"failed","id":{id},"delay":0}}')
    elif kind == "bloat":
        stops["ballast"] = b"x" * 150_000_000
    return json.dumps({"pid": os.getpid(), "version": os.environ.get("VERSION")})


def run_chunk(jobs):
    """Each job's args are its outcome, or say what else to do."""
    note("chunks", " ".join(str(job["id"]) for job in jobs))
    if any(job["args"].get("crash") for job in jobs):
        signal.raise_signal(signal.SIGKILL)
    with changed:
        for job in jobs:
            changed.wait_for(lambda job=job: job["id"] in stops or "await_stop" not in job["args"])
    for job in jobs:
        outcome = {"type": "stopped" if job["id"] in stops else "completed", "id": job["id"]}
        write(json.dumps(outcome | job["args"]))


def work():
    while True:
        with changed:
            changed.wait_for(lambda: waiting)
            job, line = waiting.popleft()
        result = run_chunk(job["jobs"]) if job["type"] == "chunk" else run(job, line)
        if result is not None:
            write(f'{{"type":"completed","id":{job["id"]},"result":{result}}}')


concurrency = int(os.environ["PGRONDO_JOBS_PER_CHILD"])
for _ in range(concurrency):
    threading.Thread(target=work, daemon=True).start()
note("children", os.getpid())
hello = {"type": "hello", "protocol": 1, "concurrency": concurrency, "ahead": True}
write(json.dumps(hello | json.loads(sys.argv[1] if sys.argv[1:] else "{}")))
for line in channel.makefile(encoding="utf-8"):
    frame = json.loads(line)
    with changed:
        if frame["type"] in ("job", "chunk"):
            waiting.append((frame, line))
        elif frame["type"] == "stop":
            stops[frame["id"]] = frame["reason"]
        elif frame["type"] == "reply":
            replies[frame["ref"]] = line.strip()
        elif frame["type"] == "recall":
            while waiting:
                write(f'{{"type":"released","id":{waiting.popleft()[0]["id"]}}}')
        changed.notify_all()
os._exit(0)
