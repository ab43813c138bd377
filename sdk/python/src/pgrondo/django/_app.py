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
from django.db import DEFAULT_DB_ALIAS, connections
from django.utils.module_loading import autodiscover_modules

import pgrondo

from .._drivers import (
    AsyncConnection,
    Connection,
    HasDefaultConnection,
    Pending,
    driver,
    with_connection,
)
from .._hints import refuse_unknown
from .._statement import Statement
from ..app import TaskOptions
from ..context import AsyncContext, Context
from ..errors import Duration
from ..records import FeedEntry, JobId
from . import _database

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
        id: JobId = await sync_to_async(self.enqueue)(*args, **kwargs)
        return id

    if TYPE_CHECKING:

        @overload  # type: ignore[override,no-overload-impl]
        def enqueue(
            self, conn: AsyncConnection, /, *args: P.args, **kwargs: P.kwargs
        ) -> Pending[JobId]: ...
        @overload
        def enqueue(self, conn: Connection, /, *args: P.args, **kwargs: P.kwargs) -> JobId: ...
        @overload
        def enqueue(self, /, *args: P.args, **kwargs: P.kwargs) -> JobId: ...

        @overload  # type: ignore[override,no-overload-impl]
        def wait(
            self: "Task[P, Coroutine[Any, Any, T]]", id: int, /, timeout: Duration | None = None
        ) -> T: ...
        @overload
        def wait(self, id: int, /, timeout: Duration | None = None) -> R_co: ...
        @overload
        def wait(
            self, conn: Connection | AsyncConnection, id: int, /, timeout: Duration | None = None
        ) -> Any: ...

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
            refuse_unknown(chosen, ["DATABASE", "DEFAULTS", "NAME", "SCHEMA"], "it")
            super().__init__(
                schema=chosen.get("SCHEMA"),
                name=chosen.get("NAME", _project()),
                typed=True,
                defaults=chosen.get("DEFAULTS"),
            )
        except (TypeError, ValueError) as error:
            raise ImproperlyConfigured(f"The setting PGRONDO is wrong: {error}") from None
        self._tasks = _ImportedOnDemand()
        self.database: str = chosen.get("DATABASE", DEFAULT_DB_ALIAS)
        if self.database not in settings.DATABASES:
            raise ImproperlyConfigured(f'PGRONDO["DATABASE"]: {self.database!r} is no database')
        # Whether django.tasks runs on us, and the queues that its settings name.
        self._has_backend = False
        self._backend_queues: set[str] = set()

    def _default_connection(self) -> Any:
        connection = connections[self.database]
        if connection.vendor != "postgresql":
            raise ImproperlyConfigured(
                f"Jobs need PostgreSQL, and the database {self.database!r} is {connection.vendor}"
            )
        return connection

    def _database_url(self) -> str:
        return _database.conninfo(_database.parameters(self._default_connection()))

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
        return sorted({"default", *super()._queues(), *self._backend_queues})

    def _declaration(self) -> dict[str, Any]:
        # A task of django.tasks may be in a module that only its producer has imported.
        return super()._declaration() | ({"kinds": None} if self._has_backend else {})

    if TYPE_CHECKING:

        @overload  # type: ignore[no-overload-impl]
        def task(self, kind: str | None = None, **options: Unpack[TaskOptions]) -> _Decorator: ...
        @overload
        def task(self, kind: Callable[Concatenate[Context, P], R]) -> Task[P, R]: ...
        @overload
        def task(self, kind: Callable[Concatenate[AsyncContext, P], R]) -> Task[P, R]: ...
        @overload
        def task(self, kind: Callable[P, R]) -> Task[P, R]: ...

        def wait(self, *conn_and_id: Any, timeout: Duration | None = None) -> Any: ...

        def wait_all(  # type: ignore[override]
            self,
            *conn_and_ids: Connection | AsyncConnection | Iterable[int],
            timeout: Duration | None = None,
            return_exceptions: bool = False,
        ) -> Any: ...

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
            _import_module_of(kind)
        return super().get(kind, default)


def _import_module_of(kind: str) -> None:
    """Whoever can enqueue chooses the kind, so only the project's own packages are imported."""
    module = kind.rpartition(".")[0]
    packages = [_project(), *(config.name for config in apps.get_app_configs())]
    is_ours = any(f"{module}.".startswith(f"{package}.") for package in packages if package)
    if not is_ours or not all(p.isidentifier() and p != "__main__" for p in module.split(".")):
        return
    try:
        import_module(module)
    except (Exception, SystemExit):
        logger.exception("could not import %s, for jobs of the kind %s", module, kind)


class AsyncDjango:
    """Makes each call where Django's async queries are made, on the queue's database."""

    async def _later(self, statement: Statement[Any]) -> Any:
        def fetch() -> Any:
            connection = app._default_connection()
            return driver(connection).fetch(connection, statement)

        return await sync_to_async(fetch)()


app = App()
aconnection = AsyncDjango()
