"""How a worker starts, stops and dies in each way that an SDK can be run."""

import os
import signal
import sys
from pathlib import Path

import pytest
from rig import CHILDREN, PATIENCE, Supervisor, app, is_running, wait_for
from ways import start

UNDER_A_SUPERVISOR = [("python", "uv"), ("node", "launcher"), ("python", "preload")]
IN_PROCESS = [("python", "in-process"), ("node", "in-process")]


def whoami(queue):
    return queue.result(queue.add("whoami"))


def started(queue, id):
    return wait_for("the job to start", lambda: queue.job(id).checkpoint)


@pytest.mark.parametrize(("language", "way"), [*UNDER_A_SUPERVISOR, *IN_PROCESS])
def test_jobs_run_stop_and_survive_a_shutdown(url, queue, tmp_path, language, way):
    with start(url, queue.name, language, way, "--kill-after=30s") as worker:
        assert queue.result(queue.add("flow")) == [1, 2]
        state, error = queue.ending(
            queue.add("gated", {"gate": "/nowhere"}, timeout=0.1, max_attempts=1)
        )
        assert state == "dead" and "timed out" in error

        child = whoami(queue)
        assert (child["pid"] == worker.process.pid) == (way == "in-process")
        last = queue.add("gated", {"gate": str(tmp_path / "gate")}, max_attempts=1)
        wait_for("its first entry", lambda: app.feed(queue.conn, last))
        # As a service manager does, which signals every process.
        for pid in {child["pid"], worker.process.pid}:
            os.kill(pid, signal.SIGTERM)
        worker.log.says("waiting for 1 running")
        (tmp_path / "gate").touch()
        assert worker.process.wait(PATIENCE) == 0
    assert queue.outcomes(last) == ["completed"]
    assert not is_running(child["pid"])


@pytest.mark.parametrize(("language", "way"), UNDER_A_SUPERVISOR)
def test_a_kill_reaches_the_child_and_a_crash_is_charged_to_its_job(url, queue, language, way):
    with start(
        url, queue.name, language, way, "--kill-after=100ms", "--retry-interval=1ms"
    ) as worker:
        first = whoami(queue)
        id = queue.add("hang")
        subprocess = started(queue, id)
        app.cancel(queue.conn, id)
        assert queue.ending(id)[0] == "cancelled"
        assert not is_running(subprocess) and not is_running(first["pid"])
        state, error = queue.ending(queue.add("crash_once", max_attempts=1))
        # A parent always tells the status. A launcher that is slow to pass it on is killed first.
        cause = "the child exited with status 3" if way == "preload" else "the child "
        assert state == "dead" and error.startswith(cause)

        later = whoami(queue)
        assert (later["parent"] == first["parent"]) == (way == "preload")
        id = queue.add("hang")
        subprocess = started(queue, id)
        worker.process.kill()
        if sys.platform == "linux":
            everyone = [subprocess, later["pid"], later["parent"]]
            wait_for("their end", lambda: not any(map(is_running, everyone)))


def test_a_parent_is_replaced_by_a_reload_and_its_children_outlive_it(url, queue):
    with start(url, queue.name, "python", "preload", "--retry-interval=1ms") as worker:
        first = whoami(queue)
        queue.result(id := queue.add("chatter"))
        worker.log.says(f"pid={first['pid']} job={id}")

        worker.process.send_signal(signal.SIGHUP)
        wait_for("the old parent to end", lambda: not is_running(first["parent"]))
        second = whoami(queue)
        assert second["parent"] != first["parent"] and not is_running(first["pid"])

        os.kill(second["parent"], signal.SIGKILL)
        worker.log.says("its children serve on")
        assert whoami(queue)["pid"] == second["pid"]
        assert queue.result(queue.add("crash_once", backoff=0.001)) == 2
        assert worker.stop().count("the parent is ready") == 3


def test_node_cannot_fork_and_serves_a_pool_with_preload_all_the_same(url, queue):
    with start(url, queue.name, "node", "preload") as worker:
        assert whoami(queue)["parent"] == worker.process.pid
        worker.log.says("`preload` has no effect")


@pytest.mark.parametrize("language", ["python", "node"])
def test_a_closed_request_stops_its_task_and_a_shutdown_waits_for_an_open_one(
    url, queue, tmp_path, language
):
    with start(url, queue.name, language, "http") as worker:
        id = queue.add("until_stopped", {"note": str(tmp_path / "stopped")})
        started(queue, id)
        app.cancel(queue.conn, id)
        wait_for("the task to stop", (tmp_path / "stopped").exists)

        last = queue.add("gated", {"gate": str(tmp_path / "gate")}, max_attempts=1)
        wait_for("its first entry", lambda: app.feed(queue.conn, last))
        worker.process.terminate()
        worker.log.says("waiting for 1 running")
        (tmp_path / "gate").touch()
        assert worker.process.wait(PATIENCE) == 0
    assert queue.outcomes(last) == ["completed"]


@pytest.mark.parametrize("language", ["python", "node"])
def test_a_posted_job_whose_feed_cannot_be_stored_does_not_complete(url, queue, language):
    env = {"PGOPTIONS": "-c default_transaction_read_only=on"}
    with start(url, queue.name, language, "http", env=env):
        state, error = queue.ending(queue.add("gated", {"gate": "/"}, max_attempts=1))
    assert state == "dead" and "could not store the job's feed" in error and "read-only" in error


def test_a_parent_that_cannot_import_is_a_failed_start(url, queue):
    command = [
        "--preload",
        "--retry-interval=1ms",
        "--",
        sys.executable,
        "-c",
        "import nothing_such",
    ]
    queue.add("noop")
    with Supervisor(url, f"--queue={queue.name}", "--until-empty", *command) as worker:
        assert worker.process.wait(PATIENCE) == 1
        assert "nothing_such" in worker.log.whole().partition("cannot start")[2]


def test_only_its_user_can_reach_the_socket_and_a_slot_takes_one_hello(url, queue, tmp_path):
    script = 'echo "$PGRONDO_SOCKET" > "$NOTES/path"; "$@" & "$@" & wait'
    flags = [f"--queue={queue.name}", "--concurrency=1", "--", "sh", "-c", script, "twice"]
    with Supervisor(url, *flags, *CHILDREN["python"], env={"NOTES": str(tmp_path)}) as worker:
        worker.log.says("slot is taken")
        assert queue.result(queue.add("noop")) is None
        folder = Path((tmp_path / "path").read_text().strip()).parent
        assert folder.stat().st_mode & 0o777 == 0o700
    assert not folder.exists()


@pytest.mark.parametrize("language", ["python", "node"])
def test_the_binary_ends_with_its_application_whose_job_is_charged(url, queue, language):
    with start(url, queue.name, language, "in-process") as application:
        id = queue.add("crash_once", max_attempts=1)
        assert application.process.wait(PATIENCE) == 3
        state, error = queue.ending(id)
        assert state == "dead" and "application" in error
        application.log.says("the worker has stopped")


@pytest.mark.parametrize("language", ["python", "node"])
def test_quick_jobs_do_not_wait_beside_one_that_holds_the_interpreter(
    url, queue, tmp_path, language
):
    flags = [f"--queue={queue.name}", "--jobs-per-child=8", "--min-children=2", "--max-children=2"]
    gate = tmp_path / "gate"
    with Supervisor(url, *flags, "--", *CHILDREN[language]) as worker:
        worker.log.says("a child is ready", 2)
        try:
            hog = queue.add("hog", {"gate": str(gate)})
            wait_for("it to start", gate.with_suffix(".held").exists)
            with queue.conn.transaction():
                quick = [queue.add("whoami", max_attempts=1) for _ in range(40)]
            assert len({queue.result(id)["pid"] for id in quick}) == 1
        finally:
            gate.touch()
        assert queue.ending(hog)[0] == "completed"
