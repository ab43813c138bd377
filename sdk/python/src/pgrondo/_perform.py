"""A whole attempt, from a job's frame to its outcome. Call each in a context of the job's own.

From the outside in: the frameworks' connections, the observers, and then the task's middleware
and function, which alone can be interrupted. Nothing is raised: every end is an outcome.
"""

from . import _frameworks, _tracing
from ._attempt import CURRENT, Run, completed, completion, line, raised, unwrap
from ._crossing import armed
from ._threads import Interrupter


def perform(run: Run, here: Interrupter) -> bytes:
    CURRENT.set(run)
    task = run.task
    work = task._run_sync if task._client._middleware else task._call_sync
    try:
        observers = _tracing.observers(run)
        if observers is None and not _frameworks.in_use():
            return _returned(run, here.call(run, work))
        with _frameworks.Request(run):
            if observers is None:
                return _returned(run, here.call(run, work))
            with observers:
                return _returned(run, here.call(run, work))
    except BaseException as error:
        return _raised(run, unwrap(error))
    finally:
        run.is_over, run.context = True, None


async def perform_async(run: Run) -> bytes:
    CURRENT.set(run)
    task = run.task
    work = task._run_async if task._client._middleware else task._call_async
    try:
        observers = _tracing.observers(run)
        if observers is None and not _frameworks.in_use():
            return _returned(run, await armed(run, work))
        async with _frameworks.AsyncRequest(run):
            if observers is None:
                return _returned(run, await armed(run, work))
            with observers:
                return _returned(run, await armed(run, work))
    except BaseException as error:
        return _raised(run, unwrap(error))
    finally:
        run.is_over, run.context = True, None


def _returned(run: Run, result: object) -> bytes:
    if run.members is None:
        return completion(run, result)
    return b"".join(_of_member(member, run, None) for member in run.members)


def _raised(run: Run, error: BaseException) -> bytes:
    if run.members is None:
        return raised(run, error)
    return b"".join(_of_member(member, run, error) for member in run.members)


def _of_member(member: Run, chunk: Run, error: BaseException | None) -> bytes:
    member.is_over, member.context = True, None
    if member.ending is not None:
        result, own = member.ending
        return completed(member, result) if own is None else raised(member, unwrap(own))
    if error is None:
        # The task may have passed over a job that it saw was cancelled.
        if member.stop_reason == "cancel":
            return line({"type": "stopped", "id": member.frame_id})
        return completed(member, None)
    if chunk.stop_reason is not None and member.stop_reason is None:
        # Another job's stop interrupted the call, which is no fault of this one.
        return line({"type": "snoozed", "id": member.frame_id, "delay": 0})
    return raised(member, error)
