"""Several jobs of one kind in one call of the task. Each keeps its own outcome."""

from ._attempt import Run
from .context import AsyncContext, Context


class _Member:
    _run: Run

    def succeed(self, result: object = None) -> None:
        """Complete this job, even if the task raises later."""
        self._run.ending = result, None

    def fail(self, error: BaseException | str) -> None:
        """End this job's attempt as if it alone had raised `error`."""
        self._run.ending = None, error if isinstance(error, BaseException) else Exception(error)


class ChunkJob(_Member, Context):
    """One job of a chunk. If the task returns without a word on it, it has succeeded."""


class AsyncChunkJob(_Member, AsyncContext):
    """`ChunkJob` for an async task."""
