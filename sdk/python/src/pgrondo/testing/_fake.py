"""A job in memory, for the test of one task."""

import asyncio
import inspect
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from typing import Any, ParamSpec, TypeVar, cast

from .. import _enqueue
from .._attempt import Deliver, Run, completion, describe
from .._enqueue import NewJob
from .._values import dumps, load_frame, loads
from ..app import App
from ..errors import Interrupt, Unstorable
from ..records import Parent
from ..task import Task
from ._attempts import start
from ._recorder import Recorder

P = ParamSpec("P")
R = TypeVar("R")


@dataclass(kw_only=True)
class FakeJob:
    """A job in memory. Set what the task should find, `run` it, and read what it did.

    Sleeps end at once, a signal that is not in `signals` times out, children run at once and are
    tried once, and `ctx.complete` writes nothing. Steps, children's results and the checkpoint stay
    for the next `run`, as for a retry. A result that a worker could not store is an error.
    """

    id: int = 1
    attempt: int = 1
    meta: dict[str, Any] = field(default_factory=dict)
    parents: Sequence[Parent] = ()
    signals: Mapping[str, Sequence[object]] = field(default_factory=dict)
    """The payloads sent under each name, in order. Earlier names count as sent earlier."""
    results: Mapping[str, object] = field(default_factory=dict)
    """By kind, what a child gives without being run: its result, or the exception it dies of."""
    stop_reason: str | None = None
    steps: dict[str, Any] = field(default_factory=dict)
    checkpoint: Any = None
    sleeps: dict[str, Any] = field(default_factory=dict)
    progress: list[tuple[float | None, str | None]] = field(default_factory=list)
    emitted: list[Any] = field(default_factory=list)
    logs: list[tuple[str, str]] = field(default_factory=list)
    """The level and message of each `ctx.log`."""
    called: dict[str, list[NewJob]] = field(default_factory=dict)
    """The children, by the name of the call."""
    enqueued: Recorder = field(default_factory=Recorder)
    database: str | None = None
    _endings: dict[str, list[dict[str, Any]]] = field(default_factory=dict, init=False, repr=False)

    def run(self, task: Task[P, R], /, *args: P.args, **kwargs: P.kwargs) -> R:
        """Call the task as a worker would, its args passing through JSON. Await an async one."""
        attempt = self._attempt(task, task.job(*args, **kwargs), self.id)
        self.attempt += 1

        def checked(result: Any) -> Any:
            _stored(attempt, result)
            return result

        async def later(work: Any) -> Any:
            return checked(await work)

        work = task._start(attempt, _Memory(self, task))
        return cast(R, later(work) if inspect.iscoroutine(work) else checked(work))

    def run_chunk(self, task: Task[..., Any], args: Iterable[Mapping[str, Any]]) -> Any:
        """Call a chunk's task with a job for each mapping of keywords. Await an async one.

        Returns what became of each job: its result, or the exception with which it failed.
        """
        if task._policy.chunk is None:
            raise TypeError(f"task {task.kind} takes no chunk: use run")
        runs = [self._attempt(task, task.job(**each), self.id + n) for n, each in enumerate(args)]
        if not 0 < len(runs) <= task._policy.chunk:
            raise ValueError(f"a chunk of {task.kind} has 1 to {task._policy.chunk} jobs")
        self.attempt += 1

        async def later(work: Any) -> list[Any]:
            await work
            return list(map(_end_in_chunk, runs))

        work = start(runs, _Memory(self, task))[1]()
        return later(work) if inspect.iscoroutine(work) else list(map(_end_in_chunk, runs))

    def _attempt(self, task: Task[..., Any], job: NewJob, id: int) -> Run:
        queue, options = _enqueue.split(job.options, {})
        frame = {"max_attempts": 20, **options, "id": id, "kind": job.kind, "queue": queue}
        frame |= {"attempt": self.attempt, "meta": {**(options.get("meta") or {}), **self.meta}}
        frame["database"] = self.database
        frame |= load_frame(dumps({"args": job.args}, f"the args of {job.kind}"))
        attempt = Run(frame, task)
        attempt.stop_reason = self.stop_reason
        return attempt


def _stored(run: Run, result: object) -> Any:
    """The job's result as the database would hold it. Raises `Unstorable`."""
    if run.flow is not None and run.flow.fake_result is not None:
        return loads(run.flow.fake_result)
    return loads(completion(run, result).decode()).get("result")


def _end_in_chunk(run: Run) -> Any:
    result, error = run.ending or (None, None)
    try:
        return _stored(run, result) if error is None else error
    except Unstorable as refusal:
        return refusal


class _Memory:
    """Answers the requests of one run."""

    def __init__(self, job: FakeJob, task: Task[..., Any]) -> None:
        self._job, self._app = job, cast(App, task._client)
        self._signals_taken: Counter[str] = Counter()
        self._calls: set[asyncio.Task[None]] = set()

    def ask(self, type: str, id: int, fields: str, deliver: Deliver | None) -> None:
        def reply(value: object) -> None:
            if deliver is not None:
                deliver({"value": loads(dumps(value, "a reply"))})

        asked = loads(fields)
        if type == "call":
            self._call(asked["name"], asked["jobs"], reply)
        else:
            reply(self._answer(type, asked))

    def _answer(self, type: str, asked: dict[str, Any]) -> object:
        job, name = self._job, asked.get("name", "")
        match type:
            case "load_step":
                return {"found": name in job.steps, "result": job.steps.get(name)}
            case "save_step":
                return job.steps.setdefault(name, asked["result"])
            case "sleep":
                job.sleeps[name] = asked["duration"]
                return 0
            case "await_signal" | "await_signals":
                return self._next_signal(asked.get("names") or [name])
            case "load_checkpoint":
                return job.checkpoint
            case "save_checkpoint":
                job.checkpoint = asked["checkpoint"]
            case "parents":
                return [asdict(parent) for parent in job.parents]
            case "enqueue":
                return job.enqueued._add(asked["jobs"])
            case "progress":
                job.progress.append((asked["fraction"], asked["message"]))
            case "emit":
                job.emitted.append(asked["value"])
            case "log":
                job.logs.append((asked["level"], asked["message"]))
        return None

    def _next_signal(self, names: list[str]) -> dict[str, object]:
        for name, sent in self._job.signals.items():
            if name in names and (nth := self._signals_taken[name]) < len(sent):
                self._signals_taken[name] += 1
                return {"status": "received", "name": name, "payload": sent[nth]}
        return {"status": "timed_out"}

    def _call(self, name: str, spelt: list[dict[str, Any]], reply: Deliver) -> None:
        job, recorder = self._job, Recorder()
        recorder._add(spelt)
        for child in recorder.jobs:
            if child.kind not in job.results and self._app._tasks.get(child.kind) is None:
                raise LookupError(f"this app has no task {child.kind}: give FakeJob its results")
        job.called[name] = recorder.jobs

        def run_children(loop: asyncio.AbstractEventLoop | None) -> dict[str, Any]:
            if name not in job._endings:
                job._endings[name] = [self._child(each, loop) for each in recorder.jobs]
            return {"status": "ended", "jobs": job._endings[name]}

        async def beside_the_loop() -> None:
            try:
                reply(await asyncio.to_thread(run_children, loop))
            finally:
                self._calls.discard(call)

        try:
            loop = asyncio.get_running_loop()
        except RuntimeError:
            loop = None
        if loop is None:
            reply(run_children(None))
        else:
            self._calls.add(call := loop.create_task(beside_the_loop()))

    def _child(self, job: NewJob, loop: asyncio.AbstractEventLoop | None) -> dict[str, Any]:
        parent, task = self._job, self._app._tasks.get(job.kind)
        ending = {"id": parent.id + 1, "kind": job.kind, "state": "completed"}
        attempt = None
        try:
            if job.kind in parent.results:
                if isinstance(result := parent.results[job.kind], BaseException):
                    raise result
            else:
                assert task is not None
                child = FakeJob(
                    id=parent.id + 1,
                    results=parent.results,
                    enqueued=parent.enqueued,
                    database=parent.database,
                )
                attempt = child._attempt(task, job, child.id)
                result = task._start(attempt, _Memory(child, task))
            if inspect.iscoroutine(result):
                result = (
                    asyncio.run(result)
                    if loop is None
                    else asyncio.run_coroutine_threadsafe(result, loop).result()
                )
            if attempt is not None:
                return {**ending, "result": _stored(attempt, result)}
            if task is not None and result is not None:
                result = task._storable(result)
            return {**ending, "result": loads(dumps(result, "the result"))}
        except (Exception, Interrupt) as error:
            return {**ending, "state": "dead", "error": describe(error)}
