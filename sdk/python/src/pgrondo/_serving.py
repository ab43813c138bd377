"""The part of `App` that runs jobs: its hooks, and the ways to serve."""

import inspect
import logging
import os
import sys
from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeVar

from . import _binary, _supervised
from ._attached import Worker
from ._runnable import is_async
from ._served import Served
from ._values import as_text, seconds
from .errors import Duration
from .handler import Handler

Hook = TypeVar("Hook", bound=Callable[[], object])
Middleware = TypeVar("Middleware", bound=Callable[[Any, Any], object])


class Serving(Served):
    def _queues(self) -> list[str]:
        return sorted({task._queue for task in self._tasks.values()})

    def _database_url(self) -> str | None:
        """For a worker in this process that is given none. None leaves it to the program."""
        return None

    def _named_databases(self) -> dict[str, str]:
        """The URLs by name, for such a worker of an app that knows of several."""
        return {}

    def on_start(self, hook: Hook) -> Hook:
        """Decorate a function to call before the first job. An async one shares the tasks' loop."""
        self._on_start.append(hook)
        return hook

    def on_stop(self, hook: Hook) -> Hook:
        """Decorate a function to call when the child is retired."""
        self._on_stop.append(hook)
        return hook

    def middleware(self, function: Middleware) -> Middleware:
        """Decorate a function of `(ctx, call_next)` to run around every attempt.

        It returns what `call_next()` does, which an async one awaits. The first is the outermost.
        """
        if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
            raise TypeError("middleware does not yield: it returns call_next()")
        try:
            inspect.signature(function).bind(None, None)
        except TypeError:
            raise TypeError("middleware takes two arguments: (ctx, call_next)") from None
        self._middleware.append(
            (function, is_async(inspect.unwrap(function)) or is_async(function))
        )
        return function

    def serve(
        self,
        *,
        queues: Iterable[str] | None = None,
        concurrency: int = 1,
        database_url: str | None = None,
        flags: Sequence[str] = (),
        capture_logs: bool = True,
    ) -> None:
        """Run jobs for `pgrondo run`, until it retires this process.

        Started by anything else, it works in this process until SIGINT or SIGTERM, with the
        options of `work`. Under a supervisor, the pool's settings take their place.
        """
        self._find_tasks()
        self._adopt_tasks_of_twin()
        launch = _supervised.Launch.take()
        if launch.path is None and launch.descriptor is None:
            self.work(
                queues=queues, concurrency=concurrency, database_url=database_url, flags=flags
            )._serve()
        else:
            _supervised.serve(self, launch, capture_logs=capture_logs)

    def work(
        self,
        *,
        queues: Iterable[str] | None = None,
        concurrency: int = 1,
        database_url: str | None = None,
        grace: Duration | None = None,
        flags: Sequence[str] = (),
    ) -> Worker:
        """Run jobs in this process, for the length of a `with` or an `async with`.

        `queues` defaults to those of the app's tasks. `grace` is how long the block's end waits
        for running jobs. `flags` are further options of `pgrondo run`.
        """
        if isinstance(queues, str) or isinstance(flags, str):
            raise TypeError("queues and flags are lists of texts")
        if type(concurrency) is not int or concurrency < 1:
            raise ValueError(f"concurrency is a whole number from 1, not {concurrency!r}")
        self._find_tasks()
        if queues is None:
            queues = self._queues() or ["default"]
        if not (given := [f"--queue={as_text(queue)}" for queue in queues]):
            raise ValueError("a worker needs at least one queue")
        given.append(f"--concurrency={concurrency}")
        if grace is not None:
            given.append(f"--grace={round(seconds(grace) * 1000)}ms")
        named, env = _binary.name_databases({} if database_url else self._named_databases())
        if (url := database_url or self._database_url()) is not None:
            env["DATABASE_URL"] = url
        return Worker(self, [*given, *named, *flags], env)

    def handler(self, secret: str, *, database: object = None, max_body: int = 64 << 20) -> Handler:
        """Run the jobs that a pool with a `url` posts, signed with `secret`.

        Steps, waits, children and the feed need `database`: a pool or an engine, or a function
        that returns one. For a worker over several databases, it is a mapping from their names to
        those. A request of over `max_body` bytes is refused.
        """
        return Handler(self, secret, database, max_body)

    def _adopt_tasks_of_twin(self) -> None:
        """`python tasks.py` runs as `__main__`, so `import tasks` makes a second app."""
        main = sys.modules["__main__"]
        names = [name for name, value in vars(main).items() if value is self]
        if not names or (path := vars(main).get("__file__")) is None:
            return
        stem = os.path.splitext(os.path.basename(path))[0]
        for name, module in list(sys.modules.items()):
            if module is main or name.rpartition(".")[2] != stem:
                continue
            twin = getattr(module, names[0], None)
            if not isinstance(twin, Serving) or twin is self:
                continue
            added = {kind: task for kind, task in twin._tasks.items() if kind not in self._tasks}
            self._tasks |= added
            logging.getLogger("pgrondo").warning(
                "%s was imported twice, as __main__ and as %s, so there are two apps. The tasks "
                "that only the second has (%s) are served, but its hooks and schedules are not. "
                "Call serve() from a file that nothing imports",
                os.path.basename(path),
                name,
                ", ".join(added) or "none",
            )
