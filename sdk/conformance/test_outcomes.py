import pytest
from rig import CHILDREN, PATIENCE, SDKS, Supervisor, app, wait_for

AWKWARD = r"""{"big": 123456789012345678901234567890, "unsafe": -9007199254740993,
  "long": 0.1234567890123456789012345678901, "seventeen": 0.12345678901234567, "plain": 0.1,
  "digits": "12345678901234567890", "text": "a \"quote\", \\u0000, \n, \u2028, é and 😀",
  "__proto__": {"x": 1}, "nested": [[], {}, null, true, [1, {"a": 99999999999999999999}]]}"""


def test_values_cross_unchanged(child):
    id = child.add_json("echo", AWKWARD)
    assert child.ending(id) == ("completed", None)
    query = "SELECT result::text, args::text FROM pgrondo.job(%s)"
    result, args = child.conn.execute(query, [id]).fetchone()
    assert result == args


def test_a_large_value_crosses_both_ways(sdk):
    text = "é😀\n" * 400_000
    assert sdk.result(sdk.add("echo", {"text": text})) == {"text": text}


def test_a_job_knows_what_it_was_enqueued_with(child):
    id = child.add("describe", max_attempts=7, key="acme", meta={"tag": "a"})
    expected = {"id": id, "kind": "describe", "queue": child.name, "attempt": 1}
    expected |= {"max_attempts": 7, "key": "acme", "meta": {"tag": "a"}}
    assert expected.items() <= child.result(id).items()


def test_a_failing_job_is_retried_until_it_is_dead(child):
    id = child.add("fail", max_attempts=3, backoff="1ms")
    state, error = child.ending(id)
    assert (state, child.job(id).attempt) == ("dead", 3)
    assert "boom" in error


def test_the_stored_error_is_the_tasks_own_traceback(sdk):
    _, error = sdk.ending(sdk.add("fail", {"nul": True}, max_attempts=1))
    assert "boom\ufffd" in error
    assert "in fail" in error or "conformance-tasks.mjs" in error
    assert "src/pgrondo/" not in error and "node/dist/" not in error


def test_a_fatal_error_ends_the_job_at_once(child):
    id = child.add("fatal")
    state, error = child.ending(id)
    assert (state, child.job(id).attempt) == ("dead", 1)
    assert "no such customer" in error


def test_a_task_can_choose_its_retry_delay(child):
    assert child.result(child.add("retry_once", backoff="1h")) == 2


def test_a_snooze_costs_no_attempt_and_keeps_the_checkpoint(child):
    id = child.add("snooze_once", max_attempts=1)
    assert child.result(id) == 1
    assert child.outcomes(id) == ["snoozed", "completed"]


def test_a_crash_costs_an_attempt(supervised):
    assert supervised.result(supervised.add("crash_once", backoff="1ms")) == 2


def test_an_unknown_kind_waits_at_no_cost(child):
    id = child.add("from_the_next_release", max_attempts=1)
    wait_for("the job to be put back", lambda: child.job(id).state == "scheduled")
    assert child.job(id).attempt == 0
    app.cancel(child.conn, id)


def test_output_reaches_the_log_and_is_never_taken_for_a_frame(supervised):
    assert supervised.result(supervised.add("chatter", max_attempts=1)) is None
    supervised.log.says('"type":"completed"')


def test_a_result_that_cannot_be_stored_fails_only_its_job(sdk):
    causes = {"nan": "NaN", "nul": "NUL", "surrogate": "surrogate", "set": "JSON has no set"}
    with sdk.conn.transaction():
        bad = {what: sdk.add("unstorable", {"what": what}, max_attempts=1) for what in causes}
        good = sdk.add("echo", {"fine": True}, max_attempts=1)
    for what, id in bad.items():
        state, error = sdk.ending(id)
        assert state == "dead"
        assert "cannot store the result" in error and causes[what].lower() in error.lower()
    assert sdk.result(good) == {"fine": True}


def test_args_nested_too_deeply_fail_only_their_job(sdk):
    with sdk.conn.transaction():
        deep = sdk.add_json("echo", '{"a":' + "[" * 9000 + "]" * 9000 + "}", max_attempts=1)
        good = sdk.add("echo", {"fine": True}, max_attempts=1)
    state, error = sdk.ending(deep)
    assert state == "dead" and "nested too deeply" in error
    assert sdk.result(good) == {"fine": True}


@pytest.mark.parametrize("language", SDKS)
def test_a_backlog_drains_with_each_job_run_once(url, queue, language):
    fill = "SELECT pgrondo.enqueue_many('echo', ARRAY(SELECT jsonb_build_object('n', n) "
    queue.conn.execute(fill + "FROM generate_series(1, 500) n), %s)", [queue.name])
    flags = [f"--queue={queue.name}", "--concurrency=4", "--jobs-per-child=4", "--until-empty"]
    with Supervisor(url, *flags, "--", *CHILDREN[language]) as supervisor:
        assert supervisor.process.wait(PATIENCE) == 0
    count = "SELECT count(*) FROM pgrondo.jobs WHERE queue = %s AND attempt = 1 AND result = args"
    assert queue.conn.execute(count, [queue.name]).fetchone() == (500,)


@pytest.mark.parametrize("language", SDKS)
def test_a_trace_continues_from_the_enqueue_into_the_task(url, queue, language):
    from opentelemetry.sdk.trace import TracerProvider

    with TracerProvider().get_tracer("test").start_as_current_span("checkout") as span:
        id = queue.add("trace")
    parent = span.get_span_context()
    with Supervisor(url, f"--queue={queue.name}", "--", *CHILDREN[language], env={"TRACING": "1"}):
        expected = [f"{parent.trace_id:032x}", f"{parent.span_id:016x}", "process trace"]
        assert queue.result(id) == expected


@pytest.mark.parametrize("language", ["python", "node"])
def test_a_schedule_declared_in_code_is_saved_and_fires(url, queue, language):
    def done():
        return app.list_jobs(queue.conn, queue=queue.name, state="completed").jobs

    env = {"SCHEDULE": queue.name}
    with Supervisor(url, f"--queue={queue.name}", "--", *CHILDREN[language], env=env):
        assert wait_for("a scheduled job", done)[0].result == {"tick": True}
    (saved,) = [each for each in app.schedules(queue.conn) if each.name == queue.name]
    assert saved.timezone == "Europe/Berlin"
    app.remove_schedule(queue.conn, queue.name)
