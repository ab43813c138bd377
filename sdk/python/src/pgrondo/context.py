"""What a running task knows about its job, and can ask for it."""

import asyncio
import inspect
import queue
import threading
from collections.abc import Awaitable, Callable, Iterable, Sequence
from typing import Any, Literal, ParamSpec, TypeVar, overload

from . import _counts, _drivers, _frameworks, _waits
from ._attempt import CURRENT, Run
from ._base_context import BaseContext, check_transaction, value_of
from ._enqueue import NewJob
from ._flow import Wait, flow_of, unwinding
from ._siblings import Shelter, racing
from ._values import dumps
from .errors import CallFailed, ChildFailed, Duration
from .records import JobId, Parent, each

P = ParamSpec("P")
T = TypeVar("T")


class Context(BaseContext):
    """Given to a sync task whose first parameter is named `ctx` or has this type."""

    def _call(self, type: str, /, **fields: object) -> Any:
        return self._send(type, dumps(fields, f"a {type} request"))

    def _send(self, type: str, fields: str) -> Any:
        if self._run.is_over:
            raise CallFailed(f"this run of job {self.id} has ended", "stale")
        replies: queue.SimpleQueue[dict[str, Any]] = queue.SimpleQueue()
        self._run.link.ask(type, self._run.frame_id, fields, replies.put)
        return value_of(type, replies.get())

    def _wait(self, asked: _waits.Asked) -> Any:
        if isinstance(answer := asked.read(self._send(asked.type, asked.fields)), Wait):
            raise unwinding([answer])
        return answer

    def step(self, name: str, work: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> T:
        """Call `work` and store its result, unless an earlier run has: then return that."""
        flow, me = flow_of(self._run), threading.get_ident()
        if flow.is_closing or self._run.is_over:
            raise CallFailed(f"this run of job {self.id} has ended", "stale")
        if inspect.iscoroutinefunction(work):
            raise TypeError(f"step {name} is async, so its task must be an `async def`")
        try:
            stored = self._enter_step(me, name, work) or self._call("load_step", name=name)
            if stored["found"]:
                sent = _counts.sent_with_job(self._run, name)
                sent = sent or self._call("load_step", name=_counts.name_for(name))
                _counts.skip(self._run, sent)
            else:
                _frameworks.note_step(self._run, name)
                with _counts.counting(self._run) as counts:
                    saving = self._saving(name, work, work(*args, **kwargs))
                if counts:
                    self._call("save_step", name=_counts.name_for(name), result=[*counts.items()])
                stored["result"] = self._send("save_step", saving)
        finally:
            flow.steps.pop((me, name), None)
        result: T = self._pass(name, work, stored.get("result"))
        return result

    def sleep(self, name: str, duration: Duration) -> None:
        """Sleep without holding a slot. The task then runs again from its start."""
        self._wait(_waits.sleep(self._run, name, duration))

    def wait_for_signal(self, name: str, timeout: Duration | None = None) -> Any:
        """The next such signal's payload, or `SignalTimeout`. It waits as `sleep` does."""
        return self._wait(_waits.signal(self._run, name, timeout))

    def wait_for_any(
        self, names: Sequence[str], timeout: Duration | None = None
    ) -> tuple[str, Any]:
        """The name and payload of the first of these signals. The others stay for later waits."""
        first: tuple[str, Any] = self._wait(_waits.any_signal(self._run, names, timeout))
        return first

    def call(self, name: str, job: NewJob[T], *, detach: bool = False) -> T:
        """Start a job once, and wait as `sleep` does for its result, or `ChildFailed`.

        Cancelling this job cancels that one, unless it is detached.
        """
        return self.gather(name, [job], detach=detach)[0]

    @overload
    def gather(
        self,
        name: str,
        jobs: Iterable[NewJob[T]],
        *,
        return_exceptions: Literal[False] = False,
        detach: bool = False,
    ) -> list[T]: ...
    @overload
    def gather(
        self, name: str, jobs: Iterable[NewJob[T]], *, return_exceptions: bool, detach: bool = False
    ) -> list[T | ChildFailed]: ...
    def gather(
        self,
        name: str,
        jobs: Iterable[NewJob[Any]],
        *,
        return_exceptions: bool = False,
        detach: bool = False,
    ) -> Any:
        """`call` for many jobs. Once all have ended: their results in order, or the first failure.

        With `return_exceptions`, each failure stands in the list as a `ChildFailed`.
        """
        return self._wait(_waits.children(self._run, name, list(jobs), return_exceptions, detach))

    def checkpoint(self) -> Any:
        """What this or an earlier attempt saved, or None."""
        return self._call("load_checkpoint")

    def save_checkpoint(self, checkpoint: object) -> None:
        """Store a value that survives a retry."""
        self._call("save_checkpoint", checkpoint=checkpoint)

    def parents(self) -> list[Parent]:
        """The jobs in this one's `after`, by id, with their results."""
        return each(Parent)(self._call("parents"))

    def enqueue(self, *jobs: NewJob[Any]) -> list[JobId]:
        """Enqueue jobs through the supervisor's connection. They commit at once."""
        return [JobId._of(row) for row in self._call("enqueue", jobs=self._spelt(jobs))]

    def isolate(self) -> None:
        """Prepare for `complete`. Needed only above READ COMMITTED, before the transaction."""
        flow = flow_of(self._run)
        flow.lease = flow.lease or self._call("isolate")

    def complete(self, conn: object, result: object = None) -> None:
        """Complete the job inside `conn`'s transaction, which fails if the lease is stale."""
        check_transaction(conn, is_async=False)
        if lease := flow_of(self._run).lease or self._call("isolate"):
            _drivers.run(conn, self._completion(lease, result))
        else:
            self._fake_completion(result)


class AsyncContext(BaseContext):
    """`Context` for an async task: await every method but `progress`, `log` and `emit`."""

    async def _call(self, type: str, /, **fields: object) -> Any:
        return await self._send(type, dumps(fields, f"a {type} request"))

    async def _send(self, type: str, fields: str) -> Any:
        if self._run.is_over:
            raise CallFailed(f"this run of job {self.id} has ended", "stale")
        loop, asking = asyncio.get_running_loop(), flow_of(self._run).asking
        reply: asyncio.Future[dict[str, Any]] = loop.create_future()

        def settle(answer: dict[str, Any]) -> None:
            if not reply.done():
                reply.set_result(answer)

        def deliver(answer: dict[str, Any]) -> None:
            asking.discard(reply)
            loop.call_soon_threadsafe(settle, answer)

        asking.add(reply)
        try:
            self._run.link.ask(type, self._run.frame_id, fields, deliver)
        except BaseException:
            asking.discard(reply)
            raise
        return value_of(type, await reply)

    def _end_if_left_behind(self) -> None:
        """`gather` leaves its other branches running when one fails. They go no further."""
        if flow_of(self._run).is_closing or self._run.is_over:
            raise asyncio.CancelledError(f"this run of job {self.id} has ended")

    async def _wait(self, asked: _waits.Asked) -> Any:
        self._end_if_left_behind()
        async with racing(self._run, asked.key, self._call):
            while True:
                self._end_if_left_behind()
                if not isinstance(answer := asked.read(await self._send(*asked[:2])), Wait):
                    return answer
                self._end_if_left_behind()
                await flow_of(self._run).suspend(answer)

    @overload
    async def step(
        self,
        name: str,
        work: Callable[P, Awaitable[T]],
        /,
        *args: P.args,
        **kwargs: P.kwargs,
    ) -> T: ...
    @overload
    async def step(
        self, name: str, work: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs
    ) -> T: ...
    async def step(self, name: str, work: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        self._end_if_left_behind()
        me, shelter = asyncio.current_task(), None
        try:
            stored = self._enter_step(me, name, work)
            async with racing(self._run, f"step {name}", self._call):
                stored = stored or await self._call("load_step", name=name)
                if stored["found"]:
                    sent = _counts.sent_with_job(self._run, name)
                    sent = sent or await self._call("load_step", name=_counts.name_for(name))
                    _counts.skip(self._run, sent)
                else:
                    with _counts.counting(self._run) as counts:
                        result = work(*args, **kwargs)
                        if inspect.isawaitable(result):
                            result = await (shelter := Shelter(self._run, result))
                    saving = self._saving(name, work, result)
                    if counts:
                        pairs = [*counts.items()]
                        await self._call("save_step", name=_counts.name_for(name), result=pairs)
                    stored["result"] = await self._send("save_step", saving)
        finally:
            flow_of(self._run).steps.pop((me, name), None)
        if shelter is not None and shelter.put_off is not None:
            raise shelter.put_off
        return self._pass(name, work, stored.get("result"))

    async def sleep(self, name: str, duration: Duration) -> None:
        await self._wait(_waits.sleep(self._run, name, duration))

    async def wait_for_signal(self, name: str, timeout: Duration | None = None) -> Any:
        return await self._wait(_waits.signal(self._run, name, timeout))

    async def wait_for_any(
        self, names: Sequence[str], timeout: Duration | None = None
    ) -> tuple[str, Any]:
        first: tuple[str, Any] = await self._wait(_waits.any_signal(self._run, names, timeout))
        return first

    async def call(self, name: str, job: NewJob[T], *, detach: bool = False) -> T:
        return (await self.gather(name, [job], detach=detach))[0]

    @overload
    async def gather(
        self,
        name: str,
        jobs: Iterable[NewJob[T]],
        *,
        return_exceptions: Literal[False] = False,
        detach: bool = False,
    ) -> list[T]: ...
    @overload
    async def gather(
        self, name: str, jobs: Iterable[NewJob[T]], *, return_exceptions: bool, detach: bool = False
    ) -> list[T | ChildFailed]: ...
    async def gather(
        self,
        name: str,
        jobs: Iterable[NewJob[Any]],
        *,
        return_exceptions: bool = False,
        detach: bool = False,
    ) -> Any:
        return await self._wait(
            _waits.children(self._run, name, list(jobs), return_exceptions, detach)
        )

    async def checkpoint(self) -> Any:
        return await self._call("load_checkpoint")

    async def save_checkpoint(self, checkpoint: object) -> None:
        await self._call("save_checkpoint", checkpoint=checkpoint)

    async def parents(self) -> list[Parent]:
        return each(Parent)(await self._call("parents"))

    async def enqueue(self, *jobs: NewJob[Any]) -> list[JobId]:
        return [JobId._of(row) for row in await self._call("enqueue", jobs=self._spelt(jobs))]

    async def isolate(self) -> None:
        flow = flow_of(self._run)
        flow.lease = flow.lease or await self._call("isolate")

    async def complete(self, conn: object, result: object = None) -> None:
        check_transaction(conn, is_async=True)
        lease = flow_of(self._run).lease or await self._call("isolate")
        if not lease:
            self._fake_completion(result)
        elif done := _drivers.run(conn, self._completion(lease, result)):
            await done


def context_of(run: Run) -> Context | AsyncContext:
    """The one that the task gets, if it takes one."""
    if run.context is None:
        run.context = run.task._context_type(run)
    context: Context | AsyncContext = run.context
    return context


def current_job() -> Context | AsyncContext | None:
    """The context of the job whose code calls this, or None outside a job."""
    run = CURRENT.get()
    return None if run is None or run.is_over else context_of(run)
