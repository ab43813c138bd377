"""Each way of running jobs, and what a supervised child logs."""

import asyncio
import json
import os
import signal
import socket
import subprocess
import sys
import threading
from contextlib import asynccontextmanager
from pathlib import Path

import httpx
import pytest
import uvicorn
from fastapi import FastAPI
from kit.waiting import PATIENCE, ever_longer, wait_until
from running import PROGRAMS

# Like `uv run`, it stays the child's parent, and descriptor 3 does not get through.
LAUNCHER = ["sh", "-c", 'exec 3<&-; "$@"; exit $?', "launcher"]
ALONE = [sys.executable, str(PROGRAMS / "plain.py")]


def test_a_program_works_by_itself_with_a_debugger_and_stops_at_ctrl_c(jobs, tmp_path):
    with jobs.program(ALONE, tmp_path, stdin=subprocess.PIPE, env={"TWICE": "1"}) as program:
        assert jobs.result(jobs.add("whoami"))["pid"] == program.pid
        assert jobs.result(jobs.add("late")) == "served"
        program.log.says("plain.py was imported twice")

        id = jobs.add("debug", {"answer": 1})
        program.log.says("(Pdb)")
        # Else pdb would keep Ctrl-C for itself after `continue`.
        program.stdin.write(b"!import signal; signal.signal = lambda *_: None\n")
        program.stdin.write(b"!answer = 42\ncontinue\n")
        program.stdin.close()
        assert jobs.result(id) == 42

        id = jobs.add("gated")
        wait_until("the job runs", (tmp_path / "began").exists)
        program.send_signal(signal.SIGINT)
        program.log.says("waiting for 1 running")
        (tmp_path / "gate").touch()
        assert program.wait(PATIENCE) == 0
    assert jobs.outcomes(id) == ["completed"] and (tmp_path / "stopped").exists()


def test_a_worker_beside_fastapi_shares_its_loop_and_stops_with_it(app, jobs):
    loops, running = [], asyncio.Event()

    @app.task
    async def endless():
        loops.append(asyncio.get_running_loop())
        running.set()
        await asyncio.Event().wait()

    @asynccontextmanager
    async def lifespan(_):
        async with jobs.work(2, "--grace=10ms"):
            yield

    web = FastAPI(lifespan=lifespan)
    web.get("/")(lambda: "up")

    async def serve():
        server = uvicorn.Server(uvicorn.Config(web, log_config=None))
        with socket.create_server(("127.0.0.1", 0)) as listener:
            serving = asyncio.create_task(server.serve([listener]))
            await asyncio.wait_for(running.wait(), PATIENCE)
            async with httpx.AsyncClient(trust_env=False, verify=False) as client:
                answer = await client.get(f"http://127.0.0.1:{listener.getsockname()[1]}/")
            server.should_exit = True
            await serving
        assert answer.json() == "up" and loops == [asyncio.get_running_loop()]

    id = jobs.add(endless)
    asyncio.run(serve())
    assert app.job(jobs.conn, id).state == "ready"


def test_if_the_binary_dies_its_jobs_are_interrupted_and_it_starts_again(app, jobs):
    running, reasons = threading.Event(), []
    app.task("noop")(lambda: None)

    @app.task
    def spin(ctx):
        running.set()
        try:
            while True:
                threading.Event().wait(0.002)
        finally:
            reasons.append(ctx.stop_reason)

    jobs.run(spin)
    wait_until("the job runs", running.is_set)
    found = ["pgrep", "-P", str(os.getpid()), "-f", f"queue={jobs.queue}"]
    os.kill(int(subprocess.check_output(found)), signal.SIGKILL)
    assert jobs.result(jobs.add("noop")) is None
    assert reasons == ["lost"]


def test_a_worker_that_cannot_start_says_so_and_runs_its_stop_hooks(app, jobs):
    stopped = []
    app.on_stop(lambda: stopped.append(1))
    with pytest.raises(RuntimeError, match="could not start"), jobs.work(1, "--no-such-flag"):
        pass
    assert stopped == [1]
    with pytest.raises(TypeError, match="lists of texts"):
        app.work(queues="mail")
    with pytest.raises(ValueError, match="concurrency"):
        app.work(concurrency=0)


def test_preload_imports_once_and_starts_each_child_after_the_fork(jobs, tmp_path):
    with jobs.supervised("plain", tmp_path, "--preload", "--retry-interval=1ms", launcher=LAUNCHER):
        first = jobs.result(jobs.add("whoami"))
        assert "status 3" in jobs.error(jobs.add("crash"))
        second = jobs.result(jobs.add("whoami"))
    assert first["imported_by"] == second["imported_by"] not in (first["pid"], second["pid"])
    assert first["started_by"] == [first["pid"]] != second["started_by"] == [second["pid"]]


def test_preload_does_not_share_a_connection_that_the_import_opened(jobs, tmp_path):
    with jobs.supervised("plain", tmp_path, "--preload", env={"LEAK": "1"}) as worker:
        child = jobs.result(jobs.add("whoami"))
        worker.log.says("left a psycopg.Connection open")
    assert child["imported_by"] == child["pid"]


def test_a_timeout_interrupts_a_task_under_gevent(jobs, tmp_path):
    with jobs.supervised("plain", tmp_path, "--kill-after=1h", env={"GEVENT": "1"}):
        jobs.result(jobs.add("whoami"))
        for timeout in ever_longer(0.3):
            error = jobs.error(jobs.add("block", timeout=timeout))
            assert "timed out" in error
            if "in block" in error:
                break
    assert Path(tmp_path, "cleaned").exists()


def test_records_keep_their_level_fields_and_job(app, jobs, tmp_path):
    ids = [jobs.add("chatter", {"n": n}) for n in range(20)]
    with jobs.supervised("plain", tmp_path, "--jobs-per-child=4", launcher=LAUNCHER) as worker:
        for id in [*ids, jobs.add("print_json")]:
            jobs.result(id)
    logged = map(json.loads, worker.log.whole().splitlines())
    records = [{**record.get("fields", {}), **record} for record in logged]
    for n, id in enumerate(ids):
        declined, broke = (each for each in records if each.get("job") == id and "logger" in each)
        assert (declined["level"], declined["message"]) == ("WARN", f"card {n} declined")
        assert (declined["logger"], declined["order"]) == ("shop", {"n": n})
        assert broke["level"] == "ERROR" and broke["message"].startswith("it broke\nTraceback")
        assert broke["message"].endswith(f"KeyError: {n}")
    (paid,) = (each for each in records if each["message"] == "paid")
    assert (paid["level"], paid["cents"]) == ("ERROR", 1200)
    assert app.feed(jobs.conn, ids[0]) == []
