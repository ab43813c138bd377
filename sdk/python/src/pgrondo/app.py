"""A set of tasks and schedules, and the entry point that serves them."""

import os
import shlex
import sys
from collections.abc import Callable
from typing import Any, Concatenate, ParamSpec, Protocol, TypeVar, Unpack, overload

from ._client import Client
from ._enqueue import NewJob, spell
from .context import AsyncContext, Context
from .options import Options, Timing
from .task import Task

P = ParamSpec("P")
R = TypeVar("R")
Hook = TypeVar("Hook", bound=Callable[[], object])


class _Decorator(Protocol):
    @overload
    def __call__(self, function: Callable[Concatenate[Context, P], R], /) -> Task[P, R]: ...
    @overload
    def __call__(self, function: Callable[Concatenate[AsyncContext, P], R], /) -> Task[P, R]: ...
    @overload
    def __call__(self, function: Callable[P, R], /) -> Task[P, R]: ...


class App(Client):
    """Holds no connection. `schema` defaults to `PGRONDO_SCHEMA`, else to ``pgrondo``."""

    def __init__(self, *, schema: str | None = None) -> None:
        super().__init__(schema or os.environ.get("PGRONDO_SCHEMA") or "pgrondo")
        self._tasks: dict[str, Task[..., Any]] = {}
        self._schedules: dict[str, dict[str, Any]] = {}
        self._on_start: list[Callable[[], object]] = []
        self._on_stop: list[Callable[[], object]] = []

    @overload
    def task(self, kind: str | None = None, **options: Unpack[Options]) -> _Decorator: ...
    @overload
    def task(self, kind: Callable[Concatenate[Context, P], R]) -> Task[P, R]: ...
    @overload
    def task(self, kind: Callable[Concatenate[AsyncContext, P], R]) -> Task[P, R]: ...
    @overload
    def task(self, kind: Callable[P, R]) -> Task[P, R]: ...
    def task(self, kind: Any = None, **options: Any) -> Any:
        """Make a function a task. `kind` defaults to its name; `options` are its defaults."""
        if callable(kind):
            return self.task(None, **options)(kind)

        def register(function: Callable[..., Any]) -> Task[..., Any]:
            name = function.__name__ if kind is None else kind
            if name in self._tasks:
                raise ValueError(f"there is already a task named {name!r}")
            self._tasks[name] = Task(self, name, function, options)
            return self._tasks[name]

        return register

    def schedule(self, name: str, spec: str, job: NewJob, **timing: Unpack[Timing]) -> None:
        """Declare a schedule. It is saved whenever a child that serves this app starts."""
        if name in self._schedules:
            raise ValueError(f"there is already a schedule named {name!r}")
        timed = NewJob(job.kind, job.args, {**job.options, **timing})
        self._schedules[name] = {"name": name, "spec": spec, **spell(timed, {})}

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

        schedules = list(self._schedules.values())
        Child(int(descriptor), self._tasks).serve(schedules, self._on_start, self._on_stop)

    def _how_to_run(self) -> str:
        queues = {task._options.get("queue") or "default" for task in self._tasks.values()}
        flags = [] if queues <= {"default"} else [f"--queue={queue}" for queue in sorted(queues)]
        command = shlex.join(["pgrondo", "run", *flags, "--", *sys.orig_argv])
        return f"This program gets its jobs from a supervisor. Start it with:\n\n    {command}"
