"""What a running task knows about its job, and can ask for it."""

import asyncio
import inspect
import queue
import threading
from collections.abc import Awaitable, Callable, Iterable, Sequence
from typing import Any, Literal, ParamSpec, TypeVar, overload

from . import _drivers, _waits
from ._attempt import CURRENT, Run, result_text
from ._enqueue import NewJob
from ._flow import Wait, flow_of, unwinding, warn_of_reuse
from ._statement import Statement, nothing
from ._values import clean, dumps
from .errors import CallFailed, ChildFailed, Duration, Refused, Unstorable
from .records import JobId, Parent, each

P = ParamSpec("P")
T = TypeVar("T")
Level = Literal["error", "warn", "info", "debug"]


class _BaseContext:
    id: int
    kind: str
    queue: str
    attempt: int
    """Counts from 1."""
    max_attempts: int
    key: str | None
    batch: int | None
    meta: dict[str, Any]

    def __init__(self, run: Run) -> None:
        frame = run.frame
        self.id, self.kind, self.queue = run.id, frame["kind"], frame["queue"]
        self.attempt, self.max_attempts = frame["attempt"], frame["max_attempts"]
        self.key, self.batch = frame.get("key"), frame.get("batch")
        self.meta = frame.get("meta") or {}
        self._run = run

    @property
    def args(self) -> dict[str, Any]:
        """The job's args, as the task gets them."""
        run = self._run
        if run.keywords is None:
            run.keywords = run.task._keywords(run.frame)
        return run.keywords

    @property
    def cancelled(self) -> bool:
        """True once the task has been asked to stop."""
        return self._run.stop_reason is not None

    @property
    def stop_reason(self) -> str | None:
        """`cancel`, `timeout`, `shutdown` or `lost`, once the task has been asked to stop."""
        return self._run.stop_reason

    def progress(self, fraction: float | None = None, message: str | None = None) -> None:
        """Report progress, from 0 to 1. It rides the next heartbeat, so it is cheap."""
        if fraction is not None and not 0 <= fraction <= 1:
            raise ValueError(f"progress is a fraction from 0 to 1, not {fraction}")
        self._tell("progress", fraction=fraction, message=message and clean(message))

    def log(self, message: str, level: Level = "info") -> None:
        """Write to the job's feed, and to the supervisor's log."""
        self._feed("log", level=level, message=clean(message))

    def emit(self, value: object) -> None:
        """Add a value to the job's feed, which others can follow while the job runs."""
        self._feed("emit", value=value)

    def _feed(self, type: str, /, **fields: object) -> None:
        self._tell(type, **fields)
        # The feed takes nothing once `complete` has committed, and asking to isolate flushes it.
        if self._run.flow is not None:
            self._run.flow.lease = None

    def _tell(self, type: str, /, **fields: object) -> None:
        # After its outcome, the id may already stand for the job's next run.
        if not self._run.is_over:
            what = "an emitted value" if type == "emit" else f"a {type} request"
            self._run.link.ask(type, self.id, dumps(fields, what), None)

    def _enter_step(self, owner: object, name: str) -> dict[str, Any] | None:
        """Answers as `load_step` would, if the job came with its steps."""
        flow, steps = flow_of(self._run), self._run.frame.get("steps")
        flow.check_new(name)
        if name in flow.tried and any(name == other for _, other in list(flow.steps)):
            warn_of_reuse(name)
        flow.steps[owner, name] = None
        # A save that seemed to fail may have landed, so a second try at a name asks. So does a
        # name that may be refused, since the refusal must come before the step's work.
        is_first = name not in flow.tried
        flow.tried.add(name)
        if steps is None or not is_first or not _is_plain_name(name):
            return None
        return {"found": name in steps, "result": steps.get(name)}

    def _saving(self, name: str, work: Callable[..., object], result: object) -> str:
        try:
            fields = {"name": name, "result": self._run.task._storable(result, work)}
            return dumps(fields, f"the result of step {name}")
        except (TypeError, ValueError) as error:
            raise Unstorable(str(error)) from None

    def _pass(self, name: str, work: Callable[..., object], stored: Any) -> Any:
        flow_of(self._run).passed.add(name)
        return self._run.task._step_result(work, stored)

    def _spelt(self, jobs: Iterable[NewJob[Any]]) -> list[dict[str, Any]]:
        return [self._run.task._spell(job) for job in jobs]

    def _completion(self, lease: dict[str, Any], result: object) -> Statement[None]:
        text = None if result is None else result_text(self._run.task, result)
        call = "pgrondo.complete($1::bigint, $2::bigint, $3::jsonb)::text"
        return Statement(lease["schema"], call, (lease["lease"], self.id, text), nothing)


def _is_plain_name(name: object) -> bool:
    return isinstance(name, str) and 0 < len(name) <= 250 and name.isprintable()


def _value(type: str, reply: dict[str, Any]) -> Any:
    if reply.get("error") is None:
        return reply.get("value")
    code = reply.get("code", "invalid")
    is_final = code == "invalid" and type in ("save_step", "call")
    raise (Refused if is_final else CallFailed)(reply["error"], code)


def _check_transaction(conn: object, *, is_async: bool) -> None:
    driver = _drivers.driver(conn)
    if driver.owns_transaction:
        raise TypeError("complete needs the connection of your transaction, not a pool or engine")
    if driver.is_async and not is_async:
        raise TypeError("an async connection needs an `async def` task")


class Context(_BaseContext):
    """Given to a sync task whose first parameter is named `ctx` or has this type."""

    def _call(self, type: str, /, **fields: object) -> Any:
        return self._send(type, dumps(fields, f"a {type} request"))

    def _send(self, type: str, fields: str) -> Any:
        if self._run.is_over:
            raise CallFailed(f"this run of job {self.id} has ended", "stale")
        replies: queue.SimpleQueue[dict[str, Any]] = queue.SimpleQueue()
        self._run.link.ask(type, self.id, fields, replies.put)
        return _value(type, replies.get())

    def _wait(self, asked: _waits.Asked) -> Any:
        if isinstance(answer := asked.read(self._send(asked.type, asked.fields)), Wait):
            raise unwinding([answer])
        return answer

    def step(self, name: str, work: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> T:
        """Call `work` and store its result, unless an earlier run has: then return that."""
        flow, me = flow_of(self._run), threading.get_ident()
        if flow.is_closing or self._run.is_over:
            raise CallFailed(f"this run of job {self.id} has ended", "stale")
        try:
            stored = self._enter_step(me, name) or self._call("load_step", name=name)
            if not stored["found"]:
                saving = self._saving(name, work, work(*args, **kwargs))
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
        _check_transaction(conn, is_async=False)
        if lease := flow_of(self._run).lease or self._call("isolate"):
            _drivers.run(conn, self._completion(lease, result))


class AsyncContext(_BaseContext):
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
            self._run.link.ask(type, self.id, fields, deliver)
        except BaseException:
            asking.discard(reply)
            raise
        return _value(type, await reply)

    def _end_if_left_behind(self) -> None:
        """`gather` leaves its other branches running when one fails. They go no further."""
        if flow_of(self._run).is_closing or self._run.is_over:
            raise asyncio.CancelledError(f"this run of job {self.id} has ended")

    async def _wait(self, asked: _waits.Asked) -> Any:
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
        me = asyncio.current_task()
        try:
            stored = self._enter_step(me, name) or await self._call("load_step", name=name)
            if not stored["found"]:
                result = work(*args, **kwargs)
                if inspect.isawaitable(result):
                    result = await result
                stored["result"] = await self._send("save_step", self._saving(name, work, result))
        finally:
            flow_of(self._run).steps.pop((me, name), None)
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
        _check_transaction(conn, is_async=True)
        lease = flow_of(self._run).lease or await self._call("isolate")
        if lease and (done := _drivers.run(conn, self._completion(lease, result))):
            await done


def context_of(run: Run) -> Context | AsyncContext:
    """The one that the task gets, if it takes one."""
    if run.context is None:
        run.context = run.task._context_type(run)
    return run.context


def current_job() -> Context | AsyncContext | None:
    """The context of the job whose code calls this, or None outside a job."""
    run = CURRENT.get()
    return None if run is None or run.is_over else context_of(run)
