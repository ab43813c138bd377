"""The part of `App` that runs jobs."""

import os
import shlex
import sys
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeVar

if TYPE_CHECKING:
    from .task import Task

Hook = TypeVar("Hook", bound=Callable[[], object])


class Serving:
    schema: str
    _tasks: "dict[str, Task[..., Any]]"

    def __init__(self) -> None:
        self._on_start: list[Callable[[], object]] = []
        self._on_stop: list[Callable[[], object]] = []

    def _declaration(self) -> dict[str, Any]:
        raise NotImplementedError

    def on_start(self, hook: Hook) -> Hook:
        """Decorate a function to call before the first job. An async one shares the tasks' loop."""
        self._on_start.append(hook)
        return hook

    def on_stop(self, hook: Hook) -> Hook:
        """Decorate a function to call when the child is retired."""
        self._on_stop.append(hook)
        return hook

    def serve(self) -> None:
        """Run jobs for `pgrondo run`, until it retires this process."""
        # Popped, so that a subprocess does not take itself for a child of the supervisor.
        descriptor = os.environ.pop("PGRONDO_FD", None)
        if descriptor is None:
            print(self._how_to_run(), file=sys.stderr)
            raise SystemExit(2)
        from ._serve import Child

        schedules = self._declaration()["schedules"]
        Child(int(descriptor), self._tasks).serve(schedules, self._on_start, self._on_stop)

    def _how_to_run(self) -> str:
        queues = {task._options.get("queue") or "default" for task in self._tasks.values()}
        flags = [] if queues <= {"default"} else [f"--queue={queue}" for queue in sorted(queues)]
        command = shlex.join(["pgrondo", "run", *flags, "--", *sys.orig_argv])
        return f"This program gets its jobs from a supervisor. Start it with:\n\n    {command}"
