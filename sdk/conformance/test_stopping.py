import pytest
from rig import CHILDREN, Supervisor, app, is_running, wait_for


def started(queue, id):
    return wait_for("the job to start", lambda: queue.job(id).checkpoint)


def test_a_cancel_reaches_a_busy_task(child):
    id = child.add("spin")
    started(child, id)
    assert app.cancel(child.conn, id)
    state, error = child.ending(id)
    # Only the child can say where the job was: it answered, and was not killed.
    assert state == "cancelled" and ("was closed" if child.way == "http" else "spin") in error
    assert child.result(child.add("noop")) is None


def test_a_timeout_uses_an_attempt(child):
    id = child.add("spin", timeout="200ms", max_attempts=1)
    state, error = child.ending(id)
    assert state == "dead" and "time" in error
    assert child.result(child.add("noop")) is None


@pytest.mark.parametrize("language", CHILDREN)
def test_a_task_that_will_not_stop_is_killed_with_its_subprocesses(url, queue, language):
    id = queue.add("hang")
    with Supervisor(url, f"--queue={queue.name}", "--kill-after=100ms", "--", *CHILDREN[language]):
        subprocess = started(queue, id)
        assert is_running(subprocess)
        app.cancel(queue.conn, id)
        assert queue.ending(id)[0] == "cancelled"
        wait_for("the subprocess to end", lambda: not is_running(subprocess))


@pytest.mark.parametrize("language", CHILDREN)
def test_a_shutdown_releases_a_running_job_at_no_cost(url, queue, language):
    id = queue.add("spin", max_attempts=1)
    flags = [f"--queue={queue.name}", "--grace=50ms", "--lease=6s"]
    with Supervisor(url, *flags, "--", *CHILDREN[language]) as supervisor:
        progress = wait_for("progress", lambda: queue.job(id).progress)
        assert progress == {"fraction": 0.5, "message": "spinning"}
    assert supervisor.process.returncode == 0
    assert (queue.job(id).state, queue.job(id).attempt) == ("ready", 0)
