"""The part of `Task` that runs a job: its middleware, outermost first, and then its function."""

import asyncio
import contextvars
import inspect
import re
from collections.abc import Awaitable, Callable, Mapping
from functools import partial
from types import CoroutineType
from typing import Any

from ._attempt import CURRENT, Link, Run
from ._crossing import on_loop, on_thread
from ._policy import Policy
from .chunk import AsyncChunkJob, ChunkJob
from .context import AsyncContext, Context, context_of


def _is_context(parameter: inspect.Parameter) -> bool:
    hint = parameter.annotation
    if isinstance(hint, str) and re.fullmatch(r"(pgrondo\.)?(Async)?Context", hint):
        return True
    return parameter.name == "ctx" or hint is Context or hint is AsyncContext


def is_async(function: object) -> bool:
    call = type(function).__call__
    return inspect.iscoroutinefunction(function) or inspect.iscoroutinefunction(call)


class Runnable:
    kind: str
    function: Callable[..., Any]
    _client: Any
    _policy: Policy

    def _keywords(self, frame: Mapping[str, Any]) -> dict[str, Any]:
        raise NotImplementedError

    def _read_function(self, parameters: list[inspect.Parameter]) -> list[inspect.Parameter]:
        """Learn how to call the function. Returns the parameters that a job's args fill."""
        self._is_async = is_async(self.function)
        # A sync wrapper of an async function may run it, or may hand its coroutine on. Only the
        # call tells, so it is made on a thread. The context is for the function inside.
        awaits = self._is_async or is_async(inspect.unwrap(self.function))
        self._context_type: type[Context | AsyncContext] = AsyncContext if awaits else Context
        self._takes_context = bool(parameters) and _is_context(parameters[0])
        if self._policy.chunk is None:
            return parameters[self._takes_context :]
        self._context_type = AsyncChunkJob if awaits else ChunkJob
        try:
            inspect.Signature(parameters).bind([])
        except TypeError:
            raise TypeError(f"task {self.kind}: a chunk's task takes one list of jobs") from None
        return [inspect.Parameter("args", inspect.Parameter.VAR_KEYWORD)]

    def _start(self, run: Run, link: Link) -> Any:
        """Run an attempt in a test. Returns the task's result, or a coroutine for it."""
        run.link = link

        async def awaited(work: Callable[[Run], Awaitable[Any]]) -> Any:
            token = CURRENT.set(run)
            try:
                return await work(run)
            finally:
                CURRENT.reset(token)

        if self._is_async:
            return awaited(self._run_async)
        variables = contextvars.copy_context()
        variables.run(CURRENT.set, run)
        if self._client._middleware:
            return variables.run(self._run_sync, run)
        return variables.run(self._call_sync, run, lambda _, work: awaited(work))

    def _run_sync(self, run: Run, depth: int = 0) -> Any:
        """The layers from `depth` inwards, from a thread."""
        layers = self._client._middleware
        if depth == len(layers):
            return on_loop(run, self._call_async) if self._is_async else self._call_sync(run)
        layer, layer_is_async = layers[depth]
        if layer_is_async:
            return on_loop(run, partial(self._run_async, depth=depth))
        return layer(_as(Context, run), lambda _=None: self._run_sync(run, depth + 1))

    def _run_async(self, run: Run, depth: int = 0) -> Awaitable[Any]:
        """The layers from `depth` inwards, from the loop."""
        layers = self._client._middleware
        if depth == len(layers):
            return self._call_async(run) if self._is_async else on_thread(run, self._call_sync)
        layer, layer_is_async = layers[depth]
        if not layer_is_async:
            return on_thread(run, partial(self._run_sync, depth=depth))
        inner: Awaitable[Any] = layer(
            _as(AsyncContext, run), lambda _=None: self._run_async(run, depth + 1)
        )
        return inner

    def _call_sync(self, run: Run, hand_on: Callable[..., Any] = on_loop) -> Any:
        try:
            result = self._call(run)
        except BaseException:
            if run.ending is None:
                raise
            result = None
        finally:
            if run.flow is not None:
                run.flow.close_threads()
            if run.members is not None:
                for flow in filter(None, [member.flow for member in run.members]):
                    flow.close_threads()
        if result.__class__ is CoroutineType:
            return hand_on(run, partial(self._call_async, begun=result))
        return result if run.ending is None else _alone(run)

    async def _call_async(self, run: Run, begun: Awaitable[Any] | None = None) -> Any:
        run.root = asyncio.current_task()
        try:
            result = await (begun or self._call(run))
        except BaseException:
            if run.ending is None:
                raise
        finally:
            if run.flow is not None:
                await run.flow.close()
            if run.members is not None:
                await asyncio.gather(*[each.flow.close() for each in run.members if each.flow])
            run.root = None
        return result if run.ending is None else _alone(run)

    def _call(self, run: Run) -> Any:
        if self._policy.chunk is not None:
            return self._call_chunk(run)
        keywords = self._keywords(run.frame) if run.keywords is None else run.keywords
        if self._takes_context:
            return self.function(context_of(run), **keywords)
        return self.function(**keywords)

    def _call_chunk(self, run: Run) -> Any:
        jobs = []
        for member in run.members or [run]:
            try:
                member.keywords = self._keywords(member.frame)
            except Exception as error:
                member.ending = None, error
            else:
                jobs.append(context_of(member))

        async def no_result(work: Awaitable[Any] | None) -> None:
            if work is not None:
                await work

        work = self.function(jobs) if jobs else None
        return no_result(work) if self._is_async or inspect.iscoroutine(work) else None


def _as(sort: type[Context | AsyncContext], run: Run) -> Context | AsyncContext:
    """Middleware gets a context whose methods it can call, whatever sort the task is."""
    context = context_of(run)
    return context if isinstance(context, sort) else sort(run)


def _alone(run: Run) -> Any:
    """A job that came alone to a chunk's task ends as the task said."""
    assert run.ending is not None
    (result, error), run.ending = run.ending, None
    if error is not None:
        raise error
    return result
