"""Runs one attempt, of a job or of a chunk, outside a worker."""

from typing import Any

from .._attempt import Link, Run


def start(runs: list[Run], link: Link) -> tuple[Run, Any]:
    """The run that stands for the task's one call, and a function that makes the call."""
    call = runs[0]
    if call.task._policy.chunk is not None:
        call = Run(call.frame, call.task)
        call.members = runs
        for member in runs:
            member.link = link
    return call, lambda: call.task._start(call, link)
