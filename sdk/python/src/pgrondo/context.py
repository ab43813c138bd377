"""What a running task knows about its job, and can ask for it."""

import asyncio
import inspect
from collections import Counter
from collections.abc import Awaitable, Callable
from queue import SimpleQueue
from typing import Any, Literal, ParamSpec, TypeVar, overload

from . import _drivers
from ._attempt import Deliver, Link, Run
from ._enqueue import NewJob
from ._statement import Statement, nothing
from ._values import clean, dumps, setting
from .errors import CallFailed, Duration, Parked, SignalTimeout, Snooze
from .records import JobId, Parent, each

P = ParamSpec("P")
T = TypeVar("T")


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

    def __init__(self, run: Run, link: Link) -> None:
        frame = run.frame
        self.id, self.kind, self.queue = run.id, frame["kind"], frame["queue"]
        self.attempt, self.max_attempts = frame["attempt"], frame["max_attempts"]
        self.key, self.batch = frame.get("key"), frame.get("batch")
        self.meta = frame.get("meta") or {}
        self._run, self._link = run, link
        self._passed: set[str] = set()
        self._tried: set[str] = set()
        self._waits: Counter[str] | None = None
        self._lease: dict[str, Any] | None = None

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
        self._ask("progress", None, fraction=fraction, message=message and clean(message))

    def log(self, message: str, level: Literal["error", "warn", "info", "debug"] = "info") -> None:
        """Write to the supervisor's log, tagged with this job."""
        self._ask("log", None, level=level, message=clean(message))

    def _ask(self, type: str, deliver: Deliver | None, /, **fields: object) -> None:
        what = f"the result of step {fields['name']}" if "result" in fields else f"a {type} request"
        self._link.ask(type, self.id, dumps(fields, what), deliver)

    def _check_new(self, name: str) -> None:
        # In a loop, a reused name would silently give every turn the first turn's result.
        if name in self._passed:
            raise ValueError(f"this run has already passed a step named {name!r}: number it")

    def _known_step(self, name: str) -> dict[str, Any] | None:
        """What `load_step` would answer, if the job came with its steps."""
        steps = self._run.frame.get("steps")
        # A save that seemed to fail may have landed, so a second try at a name asks. So does a
        # name that may be refused, since the refusal must come before the step's work.
        if steps is None or name in self._tried or not _is_plain_name(name):
            return None
        self._tried.add(name)
        return {"found": name in steps, "result": steps.get(name)}

    def _pass(self, name: str, result: Any) -> Any:
        self._passed.add(name)
        return result

    def _sleep(self, name: str, left: float) -> None:
        if left > 0:
            raise Snooze(left)
        self._passed.add(name)

    def _next_wait(self, name: str, timeout: Duration | None) -> dict[str, object]:
        self._waits = self._waits or Counter()
        self._waits[name] += 1
        return {"name": name, "nth": self._waits[name], "timeout": setting(timeout)}

    def _completion(self, lease: dict[str, Any], result: object) -> Statement[None]:
        params = (
            lease["lease"],
            self.id,
            None if result is None else dumps(result, "the result"),
        )
        call = "pgrondo.complete($1::bigint, $2::bigint, $3::jsonb)::text"
        return Statement(lease["schema"], call, params, nothing)


def _is_plain_name(name: object) -> bool:
    return isinstance(name, str) and 0 < len(name) <= 250 and name.isprintable()


def _value(reply: dict[str, Any]) -> Any:
    if reply.get("error") is not None:
        raise CallFailed(reply["error"], reply.get("code", "invalid"))
    return reply.get("value")


def _signal(name: str, answer: dict[str, Any]) -> Any:
    if answer["status"] == "waiting":
        raise Parked(name, answer.get("wait"))
    if answer["status"] == "timed_out":
        raise SignalTimeout(f"the signal {name!r} did not come in time")
    return answer.get("payload")


def _check_transaction(conn: object, *, is_async: bool) -> None:
    driver = _drivers.driver(conn)
    if driver.owns_transaction:
        raise TypeError("complete needs the connection of your transaction, not a pool or engine")
    if driver.is_async and not is_async:
        raise TypeError("an async connection needs an `async def` task")


class Context(_BaseContext):
    """Given to a sync task whose first parameter is named `ctx` or has this type."""

    def _call(self, type: str, /, **fields: object) -> Any:
        replies: SimpleQueue[dict[str, Any]] = SimpleQueue()
        self._ask(type, replies.put, **fields)
        return _value(replies.get())

    def step(self, name: str, work: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> T:
        """Call `work` and store its result, unless an earlier run has: then return that."""
        self._check_new(name)
        stored = self._known_step(name) or self._call("load_step", name=name)
        if not stored["found"]:
            stored["result"] = self._call("save_step", name=name, result=work(*args, **kwargs))
        result: T = self._pass(name, stored.get("result"))
        return result

    def sleep(self, name: str, duration: Duration) -> None:
        """Sleep without holding a slot. The task then runs again from its start."""
        self._check_new(name)
        self._sleep(name, self._call("sleep", name=name, duration=setting(duration)))

    def wait_for_signal(self, name: str, timeout: Duration | None = None) -> Any:
        """The next such signal's payload, or `SignalTimeout`. It waits as `sleep` does."""
        return _signal(name, self._call("await_signal", **self._next_wait(name, timeout)))

    def checkpoint(self) -> Any:
        """What this or an earlier attempt saved, or None."""
        return self._call("load_checkpoint")

    def save_checkpoint(self, checkpoint: object) -> None:
        """Store a value that survives a retry."""
        self._call("save_checkpoint", checkpoint=checkpoint)

    def parents(self) -> list[Parent]:
        """The jobs in this one's `after`, by id, with their results."""
        return each(Parent)(self._call("parents"))

    def enqueue(self, *jobs: NewJob) -> list[JobId]:
        """Enqueue jobs through the supervisor's connection. They commit at once."""
        spelt = [self._run.task._spell(job) for job in jobs]
        return [JobId._of(row) for row in self._call("enqueue", jobs=spelt)]

    def isolate(self) -> None:
        """Prepare for `complete`. Needed only above READ COMMITTED, before the transaction."""
        self._lease = self._lease or self._call("isolate")

    def complete(self, conn: object, result: object = None) -> None:
        """Complete the job inside `conn`'s transaction, which fails if the lease is stale."""
        _check_transaction(conn, is_async=False)
        self.isolate()
        if self._lease:
            _drivers.run(conn, self._completion(self._lease, result))


class AsyncContext(_BaseContext):
    """`Context` for an async task: await every method but `progress` and `log`."""

    async def _call(self, type: str, /, **fields: object) -> Any:
        loop = asyncio.get_running_loop()
        reply: asyncio.Future[dict[str, Any]] = loop.create_future()

        def settle(answer: dict[str, Any]) -> None:
            if not reply.done():
                reply.set_result(answer)

        self._ask(type, lambda answer: loop.call_soon_threadsafe(settle, answer), **fields)
        return _value(await reply)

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
        self._check_new(name)
        stored = self._known_step(name) or await self._call("load_step", name=name)
        if not stored["found"]:
            result = work(*args, **kwargs)
            if inspect.isawaitable(result):
                result = await result
            stored["result"] = await self._call("save_step", name=name, result=result)
        return self._pass(name, stored.get("result"))

    async def sleep(self, name: str, duration: Duration) -> None:
        self._check_new(name)
        self._sleep(name, await self._call("sleep", name=name, duration=setting(duration)))

    async def wait_for_signal(self, name: str, timeout: Duration | None = None) -> Any:
        return _signal(name, await self._call("await_signal", **self._next_wait(name, timeout)))

    async def checkpoint(self) -> Any:
        return await self._call("load_checkpoint")

    async def save_checkpoint(self, checkpoint: object) -> None:
        await self._call("save_checkpoint", checkpoint=checkpoint)

    async def parents(self) -> list[Parent]:
        return each(Parent)(await self._call("parents"))

    async def enqueue(self, *jobs: NewJob) -> list[JobId]:
        spelt = [self._run.task._spell(job) for job in jobs]
        return [JobId._of(row) for row in await self._call("enqueue", jobs=spelt)]

    async def isolate(self) -> None:
        self._lease = self._lease or await self._call("isolate")

    async def complete(self, conn: object, result: object = None) -> None:
        _check_transaction(conn, is_async=True)
        await self.isolate()
        if self._lease and (done := _drivers.run(conn, self._completion(self._lease, result))):
            await done
