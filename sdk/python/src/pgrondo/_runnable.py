"""The part of `Task` that runs a job."""

import inspect
import re
from collections.abc import Callable
from typing import Any

from . import _tracing
from ._attempt import Link, Run
from ._policy import Policy
from .context import AsyncContext, Context


def _is_context(parameter: inspect.Parameter) -> bool:
    hint = parameter.annotation
    if isinstance(hint, str) and re.fullmatch(r"(pgrondo\.)?(Async)?Context", hint):
        return True
    return parameter.name == "ctx" or hint is Context or hint is AsyncContext


class Runnable:
    kind: str
    function: Callable[..., Any]
    _policy: Policy

    def _read_function(self, parameters: list[inspect.Parameter]) -> list[inspect.Parameter]:
        """Learn how to call the function. Returns the parameters that a job's args fill."""
        self._is_async = inspect.iscoroutinefunction(inspect.unwrap(self.function))
        self._is_async |= inspect.iscoroutinefunction(self.function)
        self._context: type[Context | AsyncContext] | None = None
        if self._policy.chunk is not None:
            return [inspect.Parameter("args", inspect.Parameter.VAR_KEYWORD)]
        if parameters and _is_context(parameters[0]):
            self._context = AsyncContext if self._is_async else Context
            return parameters[1:]
        return parameters

    def _start(self, run: Run, link: Link) -> Any:
        """Call the function for one attempt, inside its trace if it has one."""
        meta = run.frame.get("meta")
        if meta is None or "traceparent" not in meta:
            return self._call(run, link)
        span = _tracing.span(self.kind, run.frame["queue"], run.id, meta)
        if not self._is_async:
            with span:
                return self._call(run, link)

        async def traced() -> Any:
            with span:
                return await self._call(run, link)

        return traced()

    def _call(self, run: Run, link: Link) -> Any:
        args = run.task._keywords(run.frame)
        if self._context is None:
            return self.function(**args)
        return self.function(self._context(run, link), **args)
