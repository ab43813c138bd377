"""A function that runs as a job, and the ways to enqueue it."""

import copy
from collections.abc import Callable, Collection, Coroutine, Iterable, Mapping
from functools import cached_property, update_wrapper
from inspect import Signature
from typing import TYPE_CHECKING, Any, Generic, ParamSpec, Self, TypeVar, Unpack, overload

from . import _enqueue, _hints, _typed
from ._client import Client
from ._drivers import AsyncConnection, Connection, HasDefaultConnection, Pending, operation, run
from ._enqueue import NewJob
from ._policy import Policy
from ._runnable import Runnable
from ._statement import Statement
from ._values import as_text
from .errors import Duration
from .options import RIVALS, Options, merge
from .records import JobId

P = ParamSpec("P")
R_co = TypeVar("R_co", covariant=True)
T = TypeVar("T")

_ON_DEAD_ARGS = ("job", "kind", "queue", "error")


class _Codecs:
    """A task's annotations, read at their first use, since they may name what is defined later.
    The copies that `Task.options` makes share them."""

    def __init__(self, task: "Task[..., Any]", returns: object) -> None:
        self._task, self._returns = task, returns

    @cached_property
    def args(self) -> dict[str | None, _typed.Codec]:
        task = self._task
        parameters = task._signature.parameters.values()
        return _typed.of_parameters(task.function, parameters, task.kind, task._client._typed)

    @cached_property
    def result(self) -> _typed.Codec:
        task = self._task
        # What a chunk's task returns is no job's result.
        if not task._client._typed or task._policy.chunk is not None:
            return _typed.PLAIN
        return _typed.declared(task.function, self._returns, f"the result of task {task.kind}")

    def of(self, name: str) -> _typed.Codec:
        return self.args.get(name) or self.args.get(None, _typed.PLAIN)


class Task(Runnable, Generic[P, R_co]):
    """`App.task` makes one. Calling it calls the function, here and now."""

    def __init__(
        self,
        client: Client,
        kind: str,
        function: Callable[..., R_co],
        options: Mapping[str, Any],
    ) -> None:
        update_wrapper(self, function)
        self.kind = kind
        self.function: Callable[..., R_co] = function
        self._client: Client = client
        self._policy, self._options = Policy.take(kind, options)
        signature = _typed.signature_of(function)
        parameters = self._read_function(list(signature.parameters.values()))
        for parameter in parameters:
            if parameter.kind in (parameter.POSITIONAL_ONLY, parameter.VAR_POSITIONAL):
                raise TypeError(f"task {kind}: args arrive as keywords, which {parameter} refuses")
        self._signature = Signature(parameters)
        self._names = [p.name for p in parameters if p.kind is p.POSITIONAL_OR_KEYWORD]
        self._codecs = _Codecs(self, signature.return_annotation)
        # A mistake in an option's value shows at the import, as far as Python can see it.
        _enqueue.for_sql(self._options)

    @property
    def _queue(self) -> str:
        return as_text(self._options.get("queue") or "default")

    def __repr__(self) -> str:
        return f"<pgrondo task {self.kind}>"

    def __call__(self, /, *args: P.args, **kwargs: P.kwargs) -> R_co:
        return self.function(*args, **kwargs)

    if not TYPE_CHECKING:

        def __getattr__(self, name):
            hint = _hints.METHODS.get(name)
            if hint and isinstance(self, HasDefaultConnection):
                hint = hint.replace("conn, ", "")
            advice = f": that is Celery's name; use {hint}" if hint else ""
            raise AttributeError(f"a task has no attribute {name!r}{advice}", name=name, obj=self)

    def options(self, **options: Unpack[Options]) -> Self:
        """A copy of the task that enqueues with these options on top of its own."""
        _hints.refuse_foreign(options)
        changed = copy.copy(self)
        changed._options = merge(self._options, options)
        return changed

    @overload
    def job(
        self: "Task[P, Coroutine[Any, Any, T]]", /, *args: P.args, **kwargs: P.kwargs
    ) -> NewJob[T]: ...
    @overload
    def job(self, /, *args: P.args, **kwargs: P.kwargs) -> NewJob[R_co]: ...
    def job(self, /, *args: Any, **kwargs: Any) -> NewJob:
        """The job, not yet enqueued: for a bulk enqueue, a child, a callback or a schedule."""
        self._check(args, kwargs)
        keywords = dict(zip(self._names, args, strict=False)) | kwargs
        return NewJob(self.kind, self._stored_args(keywords), self._options)

    @overload
    def enqueue(
        self, conn: AsyncConnection, /, *args: P.args, **kwargs: P.kwargs
    ) -> Pending[JobId]: ...
    @overload
    def enqueue(self, conn: Connection, /, *args: P.args, **kwargs: P.kwargs) -> JobId: ...
    def enqueue(self, conn: object, /, *args: Any, **kwargs: Any) -> Any:
        """Enqueue a job in `conn`'s transaction. Await it if `conn` is async."""
        (job,) = self._client._outgoing([self.job(*args, **kwargs)])
        return run(conn, _enqueue.one(self._client.schema, job))

    @operation
    def enqueue_many(self, args: Iterable[Mapping[str, Any] | NewJob]) -> Statement[list[JobId]]:
        """Enqueue many jobs in one statement. Each is a mapping of keywords, or a `job(...)` of
        this task, whose args a type checker can check."""
        client, listed = self._client, list(args)
        mappings = [each for each in listed if isinstance(each, Mapping)]
        for names in {tuple(each) for each in mappings}:
            self._check((), dict.fromkeys(names))
        if len(mappings) == len(listed) and not client._on_enqueue:
            (shared,) = client._outgoing([NewJob(self.kind, {}, self._options)])
            stored = list(map(self._stored_args, mappings))
            return _enqueue.many(client.schema, self.kind, stored, shared.options)
        jobs = list(client._outgoing(map(self._one_of_many, listed)))
        if jobs and all(job.options == jobs[0].options for job in jobs):
            stored = [job.args for job in jobs]
            return _enqueue.many(client.schema, self.kind, stored, jobs[0].options)
        return _enqueue.mixed(client.schema, jobs)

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
    def wait(self, conn: Any, id: int, /, timeout: Duration | None = None) -> Any:
        """`App.wait` for a job of this task, whose result a type checker then knows."""
        return self._client.wait(conn, id, timeout)

    def _one_of_many(self, given: object) -> NewJob:
        if isinstance(given, Mapping):
            return NewJob(self.kind, self._stored_args(given), self._options)
        if not isinstance(given, NewJob):
            raise TypeError(f"task {self.kind}: enqueue_many takes one dict of keywords per job")
        if given.kind != self.kind:
            raise TypeError(f"task {self.kind}: a job of {given.kind} needs app.enqueue_jobs")
        # Options that the job has only as the task's defaults must not undo `options(...)` here.
        defaults = self._codecs._task._options
        own = {
            name: value
            for name, value in given.options.items()
            if name not in defaults
            or defaults[name] != value
            or (name in RIVALS and defaults.get(RIVALS[name]) != given.options.get(RIVALS[name]))
        }
        return NewJob(self.kind, given.args, merge(self._options, own))

    def _check(self, args: tuple[object, ...], kwargs: Mapping[str, object]) -> None:
        try:
            self._signature.bind(*args, **kwargs)
        except TypeError as error:
            strays = sorted(
                kwargs.keys() & Options.__optional_keys__ - {*self._signature.parameters}
            )
            hint = f"; an option goes in options({strays[0]}=...)" if strays else ""
            raise TypeError(f"task {self.kind}{self._signature}: {error}{hint}") from None

    def _as_handler(self, without: Collection[str] = ()) -> dict[str, Any]:
        """This task as the target of a subscription or of `on_dead`, which supply the args."""
        options = {name: value for name, value in self._options.items() if name not in without}
        queue, options = _enqueue.split(options, {})
        return {"kind": self.kind, "queue": queue, "options": options}

    def _as_on_dead(self) -> dict[str, Any]:
        try:
            self._signature.bind(**dict.fromkeys(_ON_DEAD_ARGS))
        except TypeError as error:
            raise TypeError(
                f"as on_dead, task {self.kind} gets the args {', '.join(_ON_DEAD_ARGS)}: {error}"
            ) from None
        # The app's defaults may have given it these, which the job of a death never has.
        return self._as_handler(without=("on_dead", "notify"))

    def _stored_args(self, keywords: Mapping[str, Any]) -> Mapping[str, Any]:
        codecs = self._codecs
        if not codecs.args:
            return keywords
        return {
            name: codecs.of(name).encode_arg(value, f"the arg {name} of {self.kind}")
            for name, value in keywords.items()
        }

    def _keywords(self, frame: Mapping[str, Any]) -> dict[str, Any]:
        """A job's stored args, as the function takes them."""
        args: dict[str, Any] = frame["args"]
        if args.__class__ is not dict:
            if args is not None:
                found = type(args).__name__
                raise TypeError(f"task {self.kind} needs a JSON object as its args, not a {found}")
            args = {}
        codecs = self._codecs
        # A result's annotation that cannot be read must fail the job before its work is done.
        if codecs.result and not codecs.args:
            return args
        if exact := frame.get("exact_args"):
            args = args | {name: exact[name] for name in args if codecs.of(name).holds_decimals}
        return {
            name: value
            if (codec := codecs.of(name)) is _typed.PLAIN
            else codec.decode(value, f"the arg {name} of {self.kind}")
            for name, value in args.items()
        }

    def _storable(self, value: object, work: Callable[..., object] | None = None) -> object:
        """A result of this task, or of its step that called `work`, as JSON can hold it."""
        if work is None:
            return self._codecs.result.encode_result(value, "the result")
        return self._of_step(work).encode_result(value, "the result of a step")

    def _step_result(self, work: Callable[..., object], stored: Any) -> Any:
        """The stored result of a step, as `work` returns it."""
        return self._of_step(work).decode(stored, "the stored result of a step")

    def _of_step(self, work: Callable[..., object]) -> _typed.Codec:
        if not self._client._typed:
            return _typed.PLAIN
        return work._codecs.result if isinstance(work, Task) else _typed.of_step(work)

    def _child_result(self, job: NewJob, stored: Any) -> Any:
        """The stored result of a job that this task called."""
        return self._client._result_of(job.kind, stored)

    def _spell(self, job: NewJob) -> dict[str, Any]:
        """A job that this task enqueues or calls through its context, as SQL takes it."""
        return self._client._spell(job)
