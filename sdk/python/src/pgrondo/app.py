"""A set of tasks and schedules, and the entry point that serves them."""

import os
from collections.abc import Callable
from typing import Any, Concatenate, ParamSpec, Protocol, TypeVar, Unpack, overload

from ._client import Client
from ._enqueue import NewJob, spell
from ._policy import RunOptions
from ._serving import Serving
from .context import AsyncContext, Context
from .options import Options, Timing
from .task import Task

P = ParamSpec("P")
R = TypeVar("R")


class TaskOptions(Options, RunOptions, total=False):
    """A task's defaults for the enqueue, and how it is run."""


class _Decorator(Protocol):
    @overload
    def __call__(self, function: Callable[Concatenate[Context, P], R], /) -> Task[P, R]: ...
    @overload
    def __call__(self, function: Callable[Concatenate[AsyncContext, P], R], /) -> Task[P, R]: ...
    @overload
    def __call__(self, function: Callable[P, R], /) -> Task[P, R]: ...


class App(Client, Serving):
    """Holds no connection. `schema` defaults to `PGRONDO_SCHEMA`, else to ``pgrondo``."""

    def __init__(self, *, schema: str | None = None) -> None:
        super().__init__(schema or os.environ.get("PGRONDO_SCHEMA") or "pgrondo")
        self._tasks: dict[str, Task[..., Any]] = {}
        self._schedules: dict[str, dict[str, Any]] = {}
        Serving.__init__(self)

    @overload
    def task(self, kind: str | None = None, **options: Unpack[TaskOptions]) -> _Decorator: ...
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

    def _declaration(self) -> dict[str, Any]:
        """What the hello says of this app, besides its tasks."""
        return {"schedules": list(self._schedules.values())}
