"""What a task can wait for without a slot: the request for each, and what its answer means."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from ._attempt import Run
from ._counts import count_wait
from ._enqueue import NewJob
from ._flow import Wait, flow_of, warn_of_reuse
from ._values import dumps, setting
from .errors import ChildFailed, Duration, Fatal, SignalTimeout


class Asked(NamedTuple):
    """A request that may be repeated. `read` gives the wait's value, or a `Wait` until then."""

    type: str
    fields: str
    read: Callable[[Any], Any]
    key: str
    """Tells this wait from the job's others, and is the same in every run."""


def _asked(type: str, read: Callable[[Any], Any], **fields: object) -> Asked:
    key = repr([type, *map(fields.get, ("name", "names", "nth"))])
    return Asked(type, dumps(fields, f"a {type} request"), read, key)


def _refuse_in_chunk(run: Run) -> None:
    if run.task._policy.chunk is not None:
        raise Fatal("a job of a chunk cannot sleep or wait, which would unwind the others too")


def sleep(run: Run, name: str, duration: Duration) -> Asked:
    _refuse_in_chunk(run)
    flow = flow_of(run)
    flow.check_new(name)

    def read(left: float) -> Wait | None:
        if left > 0:
            return Wait(delay=left)
        flow.passed.add(name)
        return None

    return _asked("sleep", read, name=name, duration=setting(duration))


def signal(run: Run, name: str, timeout: Duration | None) -> Asked:
    _refuse_in_chunk(run)
    nth = count_wait(run, name)

    def read(answer: dict[str, Any]) -> Any:
        if answer["status"] == "waiting":
            return Wait([name], delay=answer.get("wait"))
        if answer["status"] == "timed_out":
            raise SignalTimeout(f"the signal {name!r} did not come in time")
        return answer.get("payload")

    return _asked("await_signal", read, name=name, nth=nth, timeout=setting(timeout))


def any_signal(run: Run, names: Sequence[str], timeout: Duration | None) -> Asked:
    if isinstance(names, str):
        raise TypeError(f"wait_for_any takes a list of names, not the one text {names!r}")
    # A replay must ask with the same list, and a set's order differs from process to process.
    listed = tuple(sorted(names) if isinstance(names, set | frozenset) else names)
    _refuse_in_chunk(run)
    nth = count_wait(run, listed)

    def read(answer: dict[str, Any]) -> Any:
        if answer["status"] == "waiting":
            return Wait(listed, delay=answer.get("wait"))
        if answer["status"] == "timed_out":
            raise SignalTimeout(f"none of the signals {list(listed)} came in time")
        return answer["name"], answer.get("payload")

    return _asked("await_signals", read, names=listed, nth=nth, timeout=setting(timeout))


def children(
    run: Run, name: str, jobs: list[NewJob[Any]], return_exceptions: bool, detach: bool
) -> Asked:
    _refuse_in_chunk(run)
    flow, task = flow_of(run), run.task
    flow.check_new(name)
    for job in jobs:
        if not isinstance(job, NewJob):
            raise TypeError(f"a child is given as task.job(...), not as {job!r}")
    if name in flow.tried:
        warn_of_reuse(name)
    flow.tried.add(name)

    def read(answer: dict[str, Any]) -> Any:
        if answer["status"] == "waiting":
            return Wait(calls=[name])
        flow.passed.add(name)
        results = []
        for job, end in zip(jobs, answer["jobs"], strict=True):
            if end["state"] == "completed":
                results.append(task._child_result(job, end.get("result")))
                continue
            failure = ChildFailed(end["id"], end["state"], end.get("error"), end["kind"])
            if not return_exceptions:
                raise failure
            results.append(failure)
        return results

    return _asked("call", read, name=name, jobs=[task._spell(job) for job in jobs], detach=detach)
