"""A set of tasks and schedules, and the entry point that serves them."""

import os
from collections.abc import Callable, Mapping
from typing import Any, Concatenate, ParamSpec, Protocol, TypeVar, Unpack, overload

from ._client import Client
from ._drivers import operation
from ._enqueue import NewJob, spell
from ._hints import check_spec, refuse_unknown
from ._policy import Policy, RunOptions
from ._serving import Serving
from ._statement import Statement
from ._values import dumps
from .context import AsyncContext, Context
from .options import Options, Timing, merge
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
    """A set of tasks. It holds no connection.

    `schema` defaults to `PGRONDO_SCHEMA`, else to ``pgrondo``. With a `name`, the app owns the
    schedules and subscriptions that it declares, so those that leave its code are removed. `typed`
    converts args and results by their annotations. `defaults` lie under every task's options.
    """

    _task_class: type[Task[..., Any]] = Task

    def __init__(
        self,
        *,
        schema: str | None = None,
        name: str | None = None,
        typed: bool = False,
        defaults: TaskOptions | None = None,
    ) -> None:
        if name is not None and not (isinstance(name, str) and 0 < len(name.encode()) <= 1000):
            raise ValueError(f"an app's name is a text of 1 to 1,000 bytes, not {name!r}")
        self.name = name
        self._defaults = dict(defaults or {})
        refuse_unknown(self._defaults, TaskOptions.__optional_keys__, "defaults")
        for_jobs = Policy.take("defaults", self._defaults)[1]
        super().__init__(schema or os.environ.get("PGRONDO_SCHEMA") or "pgrondo", typed, for_jobs)
        self._tasks: dict[str, Task[..., Any]] = {}
        self._schedules: dict[str, dict[str, Any]] = {}
        self._subscriptions: dict[str, dict[str, Any]] = {}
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
            name = self._kind_of(function) if kind is None else kind
            if name in self._tasks:
                raise ValueError(f"there is already a task named {name!r}")
            refuse_unknown(options, TaskOptions.__optional_keys__, f"task {name}")
            chosen = merge(self._defaults, options)
            self._tasks[name] = self._task_class(self, name, function, chosen)
            return self._tasks[name]

        return register

    def _kind_of(self, function: Callable[..., Any]) -> str:
        return function.__name__

    def _result_of(self, kind: str, stored: Any) -> Any:
        task = self._tasks.get(kind)
        if task is None or stored is None:
            return stored
        return task._codecs.result.decode(stored, f"the result of {kind}")

    def schedule(
        self,
        name: str,
        spec: str,
        job: NewJob,
        *,
        database: str | None = None,
        **timing: Unpack[Timing],
    ) -> None:
        """Declare a schedule. It is saved whenever a child that serves this app starts.

        Of several databases, it fires in each, or only in the one that `database` names.
        """
        if name in self._schedules:
            raise ValueError(f"there is already a schedule named {name!r}")
        check_spec(name, spec)
        job = self._with_defaults(job)
        timed = NewJob(job.kind, job.args, {**job.options, **timing})
        place = {} if database is None else {"database": database}
        declared = {"name": name, "spec": spec, **place, **spell(timed, {})}
        # Refused here, where the traceback shows the line, and not when a worker says hello.
        dumps(declared, f"the schedule {name}")
        self._schedules[name] = declared

    def subscribe(self, name: str, topic: str, task: Task[..., Any]) -> None:
        """Declare that each `publish` to `topic` makes a job of `task`, with the task's options.

        In the topic, `*` stands for one dotted word and `#` for any number. The subscription is
        saved whenever a child that serves this app starts.
        """
        if name in self._subscriptions:
            raise ValueError(f"there is already a subscription named {name!r}")
        self._subscriptions[name] = _subscription(name, topic, task)

    @operation
    def set_subscription(
        self, name: str, topic: str, task: Task[..., Any] | str, **options: Unpack[Options]
    ) -> Statement[bool]:
        """Save a subscription now, for a task or a kind. False if it is unchanged."""
        if isinstance(task, Task):
            return self._saving_subscription(_subscription(name, topic, task.options(**options)))
        job = spell(self._with_defaults(NewJob(task, {}, options)), {})
        return self._saving_subscription({"name": name, "topic": topic, **job})

    def _saving_subscription(self, spelt: Mapping[str, Any]) -> Statement[bool]:
        params = [spelt[field] for field in ("name", "topic", "kind", "queue")]
        options = dumps(spelt["options"], "the options")
        return self._ask(bool, "pgrondo.subscribe($1, $2, $3, $4, $5::jsonb)", *params, options)

    def _declaration(self) -> dict[str, Any]:
        """What the hello says of this app, besides its tasks."""
        named = {} if self.name is None else {"app": self.name}
        schedules, subscriptions = self._schedules.values(), self._subscriptions.values()
        return {**named, "schedules": list(schedules), "subscriptions": list(subscriptions)}


def _subscription(name: str, topic: str, task: Task[..., Any]) -> dict[str, Any]:
    if not isinstance(task, Task):
        raise TypeError(f"subscription {name} takes a task, not {task!r}")
    return {"name": name, "topic": topic, **task._as_handler(without=["notify"])}
