"""A function that runs as a job, and the ways to enqueue it."""

import copy
import inspect
import sys
from collections.abc import Callable, Iterable, Mapping
from functools import update_wrapper
from typing import Any, Generic, ParamSpec, Self, TypeVar, Unpack, overload

from . import _enqueue, _tracing
from ._client import Client
from ._drivers import AsyncTarget, Pending, operation, run
from ._enqueue import NewJob
from ._policy import Policy
from ._runnable import Runnable
from ._statement import Statement
from .options import Options, merge
from .records import JobId

P = ParamSpec("P")
R_co = TypeVar("R_co", covariant=True)


def _signature_of(function: Callable[..., object]) -> inspect.Signature:
    if sys.version_info >= (3, 14):
        from annotationlib import Format

        # Annotations may name types that are imported only for the type checker.
        return inspect.signature(function, annotation_format=Format.FORWARDREF)
    return inspect.signature(function)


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
        self._client = client
        self._policy, self._options = Policy.take(kind, options)
        parameters = self._read_function(list(_signature_of(function).parameters.values()))
        for parameter in parameters:
            if parameter.kind in (parameter.POSITIONAL_ONLY, parameter.VAR_POSITIONAL):
                raise TypeError(f"task {kind}: args arrive as keywords, which {parameter} refuses")
        self._signature = inspect.Signature(parameters)
        self._names = [p.name for p in parameters if p.kind is p.POSITIONAL_OR_KEYWORD]

    def __repr__(self) -> str:
        return f"<pgrondo task {self.kind}>"

    def __call__(self, /, *args: P.args, **kwargs: P.kwargs) -> R_co:
        return self.function(*args, **kwargs)

    def options(self, **options: Unpack[Options]) -> Self:
        """A copy of the task that enqueues with these options on top of its own."""
        changed = copy.copy(self)
        changed._options = merge(self._options, options)
        return changed

    def job(self, /, *args: P.args, **kwargs: P.kwargs) -> NewJob:
        """The job, not yet enqueued: for `enqueue_jobs`, a batch's callback or a schedule."""
        self._check(args, kwargs)
        return NewJob(
            self.kind,
            dict(zip(self._names, args, strict=False)) | kwargs,
            self._options,
        )

    @overload
    def enqueue(
        self, conn: AsyncTarget, /, *args: P.args, **kwargs: P.kwargs
    ) -> Pending[JobId]: ...
    @overload
    def enqueue(self, conn: object, /, *args: P.args, **kwargs: P.kwargs) -> JobId: ...
    def enqueue(self, conn: object, /, *args: P.args, **kwargs: P.kwargs) -> Any:
        """Enqueue a job in `conn`'s transaction. Await it if `conn` is async."""
        return run(conn, _enqueue.one(self._client.schema, self.job(*args, **kwargs)))

    @operation
    def enqueue_many(self, args: Iterable[Mapping[str, Any]]) -> Statement[list[JobId]]:
        """Enqueue a job for each mapping of keywords, in one statement."""
        listed = list(args)
        if not all(isinstance(each, Mapping) for each in listed):
            raise TypeError(f"task {self.kind}: enqueue_many takes one dict of keywords per job")
        for names in {tuple(each) for each in listed}:
            self._check((), dict.fromkeys(names))
        return _enqueue.many(self._client.schema, self.kind, listed, self._options)

    def _check(self, args: tuple[object, ...], kwargs: Mapping[str, object]) -> None:
        try:
            self._signature.bind(*args, **kwargs)
        except TypeError as error:
            raise TypeError(f"task {self.kind}{self._signature}: {error}") from None

    def _keywords(self, args: dict[str, Any]) -> dict[str, Any]:
        """A job's stored args, as the function takes them."""
        return args

    def _storable(self, value: object) -> object:
        """A result of this task, or of one of its steps, as JSON can hold it."""
        return value

    def _step_result(self, work: Callable[..., object], stored: Any) -> Any:
        """The stored result of a step, as `work` returns it."""
        return stored

    def _child_result(self, job: NewJob, stored: Any) -> Any:
        """The stored result of a job that this task called."""
        return stored

    def _spell(self, job: NewJob) -> dict[str, Any]:
        """A job that this task enqueues or calls through its context, as SQL takes it."""
        return _enqueue.spell(job, _tracing.current())
