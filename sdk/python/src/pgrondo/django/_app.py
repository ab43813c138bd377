"""The app of a Django project, whose calls need no connection."""

import logging
from collections.abc import AsyncIterator, Callable, Coroutine, Iterable, Iterator
from importlib import import_module
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any, Concatenate, ParamSpec, Protocol, TypeVar, Unpack, overload

from asgiref.sync import sync_to_async
from django.apps import apps
from django.conf import settings
from django.core.exceptions import ImproperlyConfigured
from django.db import connections
from django.utils.module_loading import autodiscover_modules

import pgrondo

from .._drivers import AsyncConnection, Connection, HasDefaultConnection, Pending, with_connection
from .._hints import refuse_unknown
from ..app import TaskOptions
from ..context import AsyncContext, Context
from ..errors import Duration
from ..records import FeedEntry, JobId
from . import _database
from ._aliases import Aliases

P = ParamSpec("P")
R = TypeVar("R")
R_co = TypeVar("R_co", covariant=True)
T = TypeVar("T")

logger = logging.getLogger("pgrondo")


def _connection_optional(method: Callable[..., Any]) -> Any:
    def call(owner: object, /, *args: Any, **kwargs: Any) -> Any:
        return method(owner, *with_connection(owner, args), **kwargs)

    call.__doc__ = method.__doc__
    return call


class Task(pgrondo.Task[P, R_co], HasDefaultConnection):
    """A task whose jobs join the transaction of Django's connection, unless given another."""

    _client: "App"

    def _default_connection(self) -> object:
        return self._client._default_connection()

    async def aenqueue(self, /, *args: P.args, **kwargs: P.kwargs) -> JobId:
        """`enqueue`, for an async view."""
        return await sync_to_async(lambda: self.enqueue(*args, **kwargs))()

    if TYPE_CHECKING:

        @overload  # type: ignore[no-overload-impl]
        def enqueue(
            self, conn: AsyncConnection, /, *args: P.args, **kwargs: P.kwargs
        ) -> Pending[JobId]: ...
        @overload
        def enqueue(self, conn: Connection, /, *args: P.args, **kwargs: P.kwargs) -> JobId: ...
        @overload
        def enqueue(self, /, *args: P.args, **kwargs: P.kwargs) -> JobId: ...

        @overload  # type: ignore[no-overload-impl]
        def wait(
            self: "Task[P, Coroutine[Any, Any, T]]", id: int, /, timeout: Duration | None = None
        ) -> T: ...
        @overload
        def wait(self, id: int, /, timeout: Duration | None = None) -> R_co: ...
        @overload
        def wait(
            self: "Task[P, Coroutine[Any, Any, T]]",
            conn: AsyncConnection,
            id: int,
            /,
            timeout: Duration | None = None,
        ) -> Pending[T]: ...
        @overload
        def wait(
            self, conn: AsyncConnection, id: int, /, timeout: Duration | None = None
        ) -> Pending[R_co]: ...
        @overload
        def wait(
            self: "Task[P, Coroutine[Any, Any, T]]",
            conn: Connection,
            id: int,
            /,
            timeout: Duration | None = None,
        ) -> T: ...
        @overload
        def wait(self, conn: Connection, id: int, /, timeout: Duration | None = None) -> R_co: ...

    else:
        enqueue = _connection_optional(pgrondo.Task.enqueue)
        wait = _connection_optional(pgrondo.Task.wait)


class _Decorator(Protocol):
    @overload
    def __call__(self, function: Callable[Concatenate[Context, P], R], /) -> Task[P, R]: ...
    @overload
    def __call__(self, function: Callable[Concatenate[AsyncContext, P], R], /) -> Task[P, R]: ...
    @overload
    def __call__(self, function: Callable[P, R], /) -> Task[P, R]: ...


class App(pgrondo.App, HasDefaultConnection):
    """The class of `pgrondo.django.app`, which the setting `PGRONDO` describes."""

    _task_class = Task

    def __init__(self) -> None:
        chosen = getattr(settings, "PGRONDO", {})
        try:
            refuse_unknown(chosen, ["DATABASE", "DATABASES", "DEFAULTS", "NAME", "SCHEMA"], "it")
            super().__init__(
                schema=chosen.get("SCHEMA"),
                name=chosen.get("NAME", _project()),
                typed=True,
                defaults=chosen.get("DEFAULTS"),
            )
        except (TypeError, ValueError) as error:
            raise ImproperlyConfigured(f"The setting PGRONDO is wrong: {error}") from None
        self._tasks = _ImportedOnDemand()
        self._aliases = Aliases(chosen)
        # The back ends of django.tasks that run on this app, by alias.
        self._backends: dict[str, Any] = {}

    @property
    def database(self) -> str:
        """The alias of the database that a call with no connection would use now."""
        return self._aliases.current()

    def _connection(self, alias: str) -> Any:
        connection = connections[alias]
        if connection.vendor != "postgresql":
            raise ImproperlyConfigured(
                f"Jobs need PostgreSQL, and the database {alias!r} is {connection.vendor}"
            )
        return connection

    def _default_connection(self) -> Any:
        return self._connection(self.database)

    def _url_of(self, alias: str) -> str:
        return _database.conninfo(_database.parameters(self._connection(alias)))

    def _database_url(self) -> str | None:
        return None if self._aliases.are_named else self._url_of(self.database)

    def _named_databases(self) -> dict[str, str]:
        named = self._aliases.all if self._aliases.are_named else []
        return {alias: self._url_of(alias) for alias in named}

    def _kind_of(self, function: Callable[..., Any]) -> str:
        return f"{function.__module__}.{function.__qualname__}"

    def _find_tasks(self) -> None:
        autodiscover_modules("tasks")
        # Making a back end tells this app of it.
        for name in ("django.tasks", "django_tasks"):
            if hasattr(settings, "TASKS") and find_spec(name):
                import_module(name).task_backends.all()
                break

    def _queues(self) -> list[str]:
        theirs = [queue for backend in self._backends.values() for queue in backend.queues]
        return sorted({"default", *super()._queues(), *theirs})

    def _declaration(self) -> dict[str, Any]:
        # A task of django.tasks may be in a module that only its producer has imported.
        return super()._declaration() | ({"kinds": None} if self._backends else {})

    if TYPE_CHECKING:

        @overload  # type: ignore[no-overload-impl]
        def task(self, kind: str | None = None, **options: Unpack[TaskOptions]) -> _Decorator: ...
        @overload
        def task(self, kind: Callable[Concatenate[Context, P], R]) -> Task[P, R]: ...
        @overload
        def task(self, kind: Callable[Concatenate[AsyncContext, P], R]) -> Task[P, R]: ...
        @overload
        def task(self, kind: Callable[P, R]) -> Task[P, R]: ...

        @overload  # type: ignore[no-overload-impl]
        def wait(
            self, conn: AsyncConnection, id: int, /, timeout: Duration | None = None
        ) -> Pending[Any]: ...
        @overload
        def wait(self, conn: Connection, id: int, /, timeout: Duration | None = None) -> Any: ...
        @overload
        def wait(self, id: int, /, timeout: Duration | None = None) -> Any: ...

        @overload  # type: ignore[no-overload-impl]
        def wait_all(
            self,
            conn: AsyncConnection,
            ids: Iterable[int],
            /,
            timeout: Duration | None = None,
            *,
            return_exceptions: bool = False,
        ) -> Pending[list[Any]]: ...
        @overload
        def wait_all(
            self,
            conn: Connection,
            ids: Iterable[int],
            /,
            timeout: Duration | None = None,
            *,
            return_exceptions: bool = False,
        ) -> list[Any]: ...
        @overload
        def wait_all(
            self,
            ids: Iterable[int],
            /,
            timeout: Duration | None = None,
            *,
            return_exceptions: bool = False,
        ) -> list[Any]: ...

        @overload  # type: ignore[no-overload-impl]
        def watch(
            self, conn: AsyncConnection, id: int, /, after: int = 0, timeout: Duration | None = None
        ) -> AsyncIterator[FeedEntry]: ...
        @overload
        def watch(
            self, conn: Connection, id: int, /, after: int = 0, timeout: Duration | None = None
        ) -> Iterator[FeedEntry]: ...
        @overload
        def watch(
            self, id: int, /, after: int = 0, timeout: Duration | None = None
        ) -> Iterator[FeedEntry]: ...

    else:
        wait = _connection_optional(pgrondo.App.wait)
        wait_all = _connection_optional(pgrondo.App.wait_all)
        watch = _connection_optional(pgrondo.App.watch)


def _project() -> str | None:
    """The package that holds the settings."""
    # `override_settings` hides the module's name.
    holder = settings._wrapped
    while getattr(holder, "SETTINGS_MODULE", None) is None and hasattr(holder, "default_settings"):
        holder = holder.default_settings
    return (getattr(holder, "SETTINGS_MODULE", None) or "").partition(".")[0] or None


class _ImportedOnDemand(dict[str, Any]):
    def get(self, kind: str, default: Any = None, /) -> Any:
        if kind not in self:
            found = _import(kind)
            for backend in list(app._backends.values()):
                backend._adopt(found)
        return super().get(kind, default)


def _import(kind: str) -> object:
    """Whoever can enqueue chooses the kind, so only the project's own packages are imported."""
    module, _, name = kind.rpartition(".")
    packages = [_project(), *(config.name for config in apps.get_app_configs())]
    is_ours = any(f"{module}.".startswith(f"{package}.") for package in packages if package)
    if not is_ours or not all(p.isidentifier() and p != "__main__" for p in module.split(".")):
        return None
    try:
        return getattr(import_module(module), name, None)
    except (Exception, SystemExit):
        logger.exception("could not import %s, for jobs of the kind %s", module, kind)
        return None


app = App()
