"""Keeps count of the waits for signals that a stored step hides from later runs.

A wait is known by its names and by how many such waits came before it in the run. A later run skips
a stored step, and would give the step's signals to the next waits again. So a step that has waited
stores how far it counted, before its result, as a step of its own.
"""

import hashlib
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from ._attempt import Run
from ._flow import flow_of

Names = str | tuple[str, ...]
Counts = dict[Names, int]

_LONGEST_NAME = 200
_enclosing: ContextVar[tuple[tuple[Run, Counts], ...]] = ContextVar("pgrondo.steps", default=())


def count_wait(run: Run, names: Names) -> int:
    """Which wait for these names this is, from 1."""
    waits = flow_of(run).waits
    waits[names] += 1
    for owner, counts in _enclosing.get():
        if owner is run:
            counts[names] = waits[names]
    return waits[names]


@contextmanager
def counting(run: Run) -> Iterator[Counts]:
    """Around a step's work."""
    counts: Counts = {}
    token = _enclosing.set((*_enclosing.get(), (run, counts)))
    try:
        yield counts
    finally:
        _enclosing.reset(token)


def name_for(step: object) -> str:
    if len(name := f"pgrondo:waits:{step}") <= _LONGEST_NAME:
        return name
    return f"pgrondo:waits#{hashlib.sha256(name.encode(errors='replace')).hexdigest()}"


def sent_with_job(run: Run, step: str) -> dict[str, Any] | None:
    """Answers as `load_step` would for a step's counts, if the job came with its steps."""
    steps = run.frame.get("steps")
    return None if steps is None else {"result": steps.get(name_for(step))}


def skip(run: Run, loaded: dict[str, Any]) -> None:
    """Go on from where a stored step had counted to."""
    for stored, nth in loaded.get("result") or ():
        names = tuple(stored) if isinstance(stored, list) else stored
        while flow_of(run).waits[names] < nth:
            count_wait(run, names)
