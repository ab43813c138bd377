"""A scripted supervisor sends frames in orders that a real one only chances on."""

import os
import time

import pytest
from rig import SDKS, Script, encode, job, wait_for

each_sdk = pytest.mark.parametrize("language", SDKS)


@each_sdk
def test_an_outcome_is_written_before_a_slow_job_starts(language, tmp_path):
    gate = tmp_path / "gate"
    slow = "blocking" if language == "node" else "gated"
    with Script(language) as child:
        assert child.hello["ahead"] is True
        child.send(job(1, "noop"), job(2, "describe"), job(3, slow, gate=str(gate)), job(4, "noop"))
        assert [child.next(), child.next()] == [("completed", 1), ("completed", 2)]
        gate.touch()
        rest = [child.next() for _ in range(2 if language == "node" else 3)]
        assert rest[-2:] == [("completed", 3), ("completed", 4)]
        assert child.hang_up() == 0


def test_a_settled_promise_is_reported_before_a_later_job_blocks_node(tmp_path):
    with Script("node", slots=2) as child:
        child.send(job(1, "async_noop"), job(2, "blocking", gate=str(tmp_path / "never")))
        assert child.next() == ("completed", 1)


@each_sdk
def test_jobs_behind_a_slow_one_can_be_stopped_and_recalled(language, tmp_path):
    with Script(language) as child:
        child.send(
            job(1, "gated", gate=str(tmp_path / "gate")), *(job(n, "noop") for n in (2, 3, 4))
        )
        assert child.next() == ("log", 1)
        child.send({"type": "stop", "id": 3, "reason": "cancel"}, {"type": "recall"})
        assert [child.next() for _ in range(3)] == [
            ("stopped", 3),
            ("released", 2),
            ("released", 4),
        ]
        (tmp_path / "gate").touch()
        assert child.next() == ("completed", 1)


def clock():
    return int(time.clock_gettime(time.CLOCK_MONOTONIC) * 1000)


@each_sdk
@pytest.mark.parametrize("slots", [1, 2])
def test_a_job_whose_latest_start_passes_while_it_waits_is_released(language, slots, tmp_path):
    gate, launched = tmp_path / "gate", clock()
    with Script(language, slots) as child:
        assert launched <= child.hello["clock"] <= clock()
        start_by = clock() + 100
        child.send(
            *(job(n, "gated", gate=str(gate)) for n in range(slots)),
            job(8, "noop") | {"start_by": start_by},
            job(9, "noop") | {"start_by": start_by + 3_600_000},
        )
        assert {child.next()[0] for _ in range(slots)} == {"log"}
        wait_for("the latest start to pass", lambda: clock() > start_by)
        gate.touch()
        outcomes = [child.next() for _ in range(slots + 2)]
        assert outcomes[0][1] < slots
        assert {("released", 8), ("completed", 9)} < set(outcomes)


@each_sdk
def test_steps_that_come_with_the_job_are_not_asked_for(language):
    with Script(language) as child:
        assert child.hello["steps"] is True
        for id, steps, request in [
            (1, {"first": None}, "sleep"),
            (2, {}, "save_step"),
            (3, None, "load_step"),
        ]:
            child.send(job(id, "flow") | {"steps": steps})
            asked = child.read()
            assert asked["type"] == request
            child.send({"type": "reply", "id": id, "ref": asked["ref"], "error": "enough"})
            assert child.next()[1] == id


@each_sdk
def test_a_sleep_with_time_left_snoozes_the_job_for_that_time(language):
    with Script(language) as child:
        child.send(job(1, "flow") | {"steps": {"first": 1}})
        child.send({"type": "reply", "id": 1, "ref": child.read()["ref"], "value": 30})
        assert child.read() == {"type": "snoozed", "id": 1, "delay": 30}


@pytest.mark.parametrize("language", ["python", "python-async"])
def test_a_trace_goes_on_through_a_program_that_records_no_spans(language):
    meta = {"traceparent": f"00-{'ab' * 16}-{'cd' * 8}-01", "tracestate": "shop=1"}
    with Script(language) as child:
        for id, given in [(1, meta), (2, None)]:
            child.send(job(id, "spawn") | {"meta": given})
            asked = child.read()
            assert (asked["jobs"][0].get("options") or {}).get("meta") == given
            child.send({"type": "reply", "id": id, "ref": asked["ref"], "error": "enough"})
            assert child.next() == ("failed", id)


def test_opentelemetry_is_imported_before_the_hello_and_not_within_a_job(tmp_path):
    (tmp_path / "sitecustomize.py").write_text(
        "import pathlib, sys\n"
        "def note(event, args):\n"
        "    if event == 'import' and args[0] == 'opentelemetry':\n"
        "        pathlib.Path(__file__).with_name('imported').touch()\n"
        "sys.addaudithook(note)\n"
    )
    path = os.pathsep.join(filter(None, [str(tmp_path), os.environ.get("PYTHONPATH")]))
    with Script("python", env={"PYTHONPATH": path}):
        assert (tmp_path / "imported").exists()


@each_sdk
def test_slots_run_side_by_side_and_a_stop_hits_only_its_job(language, tmp_path):
    gate = str(tmp_path / "gate")
    with Script(language, slots=3) as child:
        assert child.hello["concurrency"] == 3
        child.send(*(job(n, "gated", gate=gate) for n in (1, 2, 3)), job(4, "noop"))
        assert sorted(child.next() for _ in range(3)) == [("log", 1), ("log", 2), ("log", 3)]
        child.send({"type": "stop", "id": 2, "reason": "timeout"})
        assert [child.next(), child.next()] == [("stopped", 2), ("completed", 4)]
        child.send({"type": "stop", "id": 1, "reason": "cancel"})
        assert child.next() == ("stopped", 1)
        (tmp_path / "gate").touch()
        assert child.next() == ("completed", 3)


@each_sdk
def test_stops_that_race_with_the_ends_of_jobs_leave_one_outcome_each(language):
    with Script(language, slots=4) as child:
        for first in range(0, 2000, 20):
            ids = range(first, first + 20)
            child.send(*(job(id, "echo") for id in ids))
            child.send(*({"type": "stop", "id": id, "reason": "cancel"} for id in ids[::2]))
            outcomes = {id: type for type, id in (child.next() for _ in ids)}
            assert sorted(outcomes) == list(ids)
            assert {outcomes[id] for id in ids[1::2]} == {"completed"}
            assert {outcomes[id] for id in ids[::2]} <= {"completed", "stopped"}


@each_sdk
def test_frames_may_be_split_anywhere_or_be_of_a_newer_type(language):
    with Script(language) as child:
        frame = encode(job(2, "echo", text="😀"))
        cut = frame.index("😀".encode()) + 2
        child.socket.sendall(b'{"type":"newer"}\n\n' + encode(job(1, "noop")) + frame[:cut])
        assert child.next() == ("completed", 1)
        child.socket.sendall(frame[cut:])
        assert child.read()["result"] == {"text": "😀"}


@each_sdk
def test_a_refused_request_fails_the_attempt_with_the_cause(language):
    with Script(language) as child:
        child.send(job(1, "gather"))
        ref = child.read()["ref"]
        child.send({"type": "reply", "id": 1, "ref": ref, "code": "stale", "error": "lease lost"})
        outcome = child.read()
        assert outcome["type"] == "failed" and "lease lost" in outcome["error"]


@each_sdk
def test_a_busy_child_exits_when_the_supervisor_is_gone(language):
    with Script(language) as child:
        child.send(job(1, "spin"))
        assert child.next() == ("progress", 1)
        child.send({"type": "reply", "id": 1, "ref": child.read()["ref"], "value": None})
        assert child.hang_up() == 1


@each_sdk
def test_a_retired_child_runs_its_hooks_and_exits(language, tmp_path):
    with Script(language, env={"GOODBYE": str(tmp_path / "goodbye")}) as child:
        assert child.hang_up() == 0
    assert (tmp_path / "goodbye").exists()


@pytest.mark.parametrize("language", ["python", "python-async"])
def test_a_context_variable_does_not_leak_into_the_next_job(language):
    with Script(language) as child:
        child.send(job(1, "remember", name="acme"), job(2, "remember", name="globex"))
        assert [child.read(), child.read()] == [{"type": "completed", "id": n} for n in (1, 2)]
