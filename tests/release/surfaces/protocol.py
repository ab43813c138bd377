"""What the supervisor sends to a child, and what each frame of a child's brings about."""

import contextlib
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from engine import wait_until

from .. import stored
from .shapes import shape

DONE, STOPPED = {"type": "completed"}, {"type": "stopped", "error": "at line 3"}
OUTCOMES = {
    "completed": {"outcome": DONE | {"result": {"a": 1}}},
    "failed": {"outcome": {"type": "failed", "error": "boom", "delay": "1h"}},
    "failed for good": {"outcome": {"type": "failed", "error": "boom", "fatal": True}},
    "snoozed": {"outcome": {"type": "snoozed", "delay": 3600}},
    "waiting": {"outcome": {"type": "waiting", "signal": "paid", "delay": 3600}},
    "unknown_kind": {"outcome": {"type": "unknown_kind"}},
    "released, then completed": {"outcome": {"type": "released"}, "then": DONE},
}
REQUESTS = [
    ("load_step of a new name", {"type": "load_step", "name": "charge"}),
    ("save_step", {"type": "save_step", "name": "charge", "result": 7}),
    ("load_step", {"type": "load_step", "name": "charge"}),
    ("sleep", {"type": "sleep", "name": "nap", "duration": "1h"}),
    ("await_signal that came", {"type": "await_signal", "name": "sent"}),
    ("await_signal", {"type": "await_signal", "name": "sent", "nth": 2, "timeout": 3600}),
    ("await_signal too late", {"type": "await_signal", "name": "never", "timeout": 0}),
    ("save_checkpoint", {"type": "save_checkpoint", "checkpoint": "page 3"}),
    ("load_checkpoint", {"type": "load_checkpoint"}),
    ("parents", {"type": "parents"}),
    (
        "enqueue",
        {"type": "enqueue", "jobs": [{"kind": "k", "args": {}, "queue": "q", "options": {}}]},
    ),
    ("a bad enqueue", {"type": "enqueue", "jobs": [{"kind": "k", "options": {"priority": 9}}]}),
    ("isolate", {"type": "isolate"}),
]
NOTICES = [
    {"type": "progress", "fraction": 0.5, "message": "half"},
    {"type": "log", "level": "warn", "message": "a line of the child's"},
]
VARIABLES = ["PGRONDO_FD", "PGRONDO_JOBS_PER_CHILD", "PGRONDO_POOL", "PGRONDO_SCHEMA"]


@contextlib.contextmanager
def supervisor(binary, url, log, *flags):
    command = [binary, "--database-url", url, "run", "--poll=off", "--no-upkeep", *flags]
    with (
        log.open("a") as stderr,
        subprocess.Popen(command, stderr=stderr, env={"PATH": os.environ["PATH"]}) as process,
    ):
        try:
            yield process
        finally:
            process.terminate()


def effect(db, id):
    def answered():
        job = db.job(id)
        is_due = job.state == "blocked" and job.kind != "waiting"
        return not is_due and job.state not in ("ready", "running") and job

    job = wait_until(f"job {id} has its outcome", answered)
    kept = [name for name in ("result", "error") if getattr(job, name) is not None]
    return f"{job.kind} leaves the job {job.state} at attempt {job.attempt}, with {kept}"


def enqueue_one_with_everything(db, parent):
    options = stored.EVERYDAY | {"key": "acme", "batch": db.call("create_batch"), "after": [parent]}
    db.run("BEGIN")
    id = db.enqueue("requests", {"requests": REQUESTS, "outcome": DONE}, **options)
    db.call("signal", id, "sent", {"a": 1})
    db.run("COMMIT")
    return id


def start_one_that_awaits_a_stop(db, reason):
    id = db.enqueue(reason, {"notices": NOTICES, "awaits_stop": True, "outcome": STOPPED})
    progress = wait_until("its progress shows", lambda: db.job(id).progress)
    assert progress == {"fraction": 0.5, "message": "half"}
    return id


def child_effects(db, running):
    with running as process:
        ids = []
        for kind, script in OUTCOMES.items():
            ids.append(db.enqueue(kind, script))
            yield effect(db, ids[-1])
            if kind == "unknown_kind":
                db.call("cancel", ids[-1])
        yield effect(db, enqueue_one_with_everything(db, ids[0]))
        script = {"awaits_stop": True, "outcome": STOPPED}
        yield effect(db, db.enqueue("timeout", script, timeout="50ms", max_attempts=1))
        id = start_one_that_awaits_a_stop(db, "cancel")
        db.call("cancel", id)
        yield effect(db, id)
        id = start_one_that_awaits_a_stop(db, "shutdown")
    job = db.job(id)
    yield f"shutdown leaves the job {job.state} at attempt {job.attempt}"
    yield f"the supervisor exits with {process.returncode}"
    for row in db.rows("SELECT name, spec, timezone, kind, args, queue FROM pgrondo.schedules"):
        yield f"a hello saves the schedule {tuple(row)}"


def frame_facts(notes):
    for about, frame in map(json.loads, notes.read_text().splitlines()):
        if about == "environment":
            yield from (f"a child has {name}={frame.get(name)}" for name in VARIABLES)
            yield from (f"a child has {name}" for name in frame)
        elif about.partition("the frame of ")[2] in ("", "completed", "requests"):
            keys = list(frame)
            yield f"{about} begins with {keys[:2]}"
            yield from (f"{about} ends with {key}" for key in keys[-1:] if key in ("args", "value"))
            yield from (f"{about}: {fact}" for fact in shape(frame))


def exec_facts(db, running):
    traced = {"meta": stored.TRACE | {"tracestate": "a=b"}}
    id = db.enqueue("--exec", {"a": 1}, "exec", **traced)
    with running:
        yield effect(db, id)
    args, *variables = db.job(id).result.splitlines()
    yield f"--exec reads {json.loads(args)}"
    names = [line.partition("=")[0] for line in variables]
    yield from (f"--exec has {name}" for name in names if name.startswith(("PGRONDO_", "TRACE")))


def facts(build, release, server_url):
    with stored.empty_database(server_url) as url, tempfile.TemporaryDirectory() as folder:
        stored.pgrondo(build.binary, url, "migrate")
        db, notes, log = stored.session(url), Path(folder, "notes"), Path(folder, "log")
        child = [sys.executable, "-P", Path(__file__).with_name("child.py"), notes]
        # Progress rides the heartbeat, so the lease is short.
        flags = ["--concurrency=1", "--lease=9s", "--grace=50ms", "--kill-after=60s", "--", *child]
        found = {
            *child_effects(db, supervisor(build.binary, url, log, *flags)),
            *frame_facts(notes),
        }
        if NOTICES[1]["message"] in log.read_text():
            found.add("a log frame reaches the log")
        flags = ["--queue=exec", "--exec", "--", "sh", "-c", "cat; env"]
        return found | {*exec_facts(db, supervisor(build.binary, url, log, *flags))}
