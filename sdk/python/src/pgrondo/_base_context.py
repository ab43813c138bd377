"""What the contexts of sync and async tasks share."""

from collections.abc import Callable, Iterable
from typing import Any, Literal

from . import _drivers
from ._attempt import Run, result_text
from ._enqueue import NewJob
from ._flow import flow_of, warn_of_reuse
from ._logs import level_name
from ._statement import Statement, nothing
from ._values import clean, dumps
from .errors import CallFailed, Refused, Unstorable

Level = Literal["critical", "error", "warning", "warn", "info", "debug"]


class BaseContext:
    id: int
    kind: str
    queue: str
    database: str | None
    """The name of the job's database, if the worker has several."""
    attempt: int
    """Counts from 1."""
    max_attempts: int
    key: str | None
    batch: int | None
    meta: dict[str, Any]

    def __init__(self, run: Run) -> None:
        frame = run.frame
        self.id, self.kind, self.queue = run.job_id, frame["kind"], frame["queue"]
        self.attempt, self.max_attempts = frame["attempt"], frame["max_attempts"]
        self.key, self.batch = frame.get("key"), frame.get("batch")
        self.meta, self.database = frame.get("meta") or {}, frame.get("database")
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

    def log(self, message: str, level: Level | int = "info") -> None:
        """Write to the job's feed, and to the supervisor's log. `logging`'s levels work too."""
        self._feed("log", level=level_name(level), message=clean(str(message)))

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
            self._run.link.ask(type, self._run.frame_id, dumps(fields, what), None)

    def _enter_step(self, owner: object, name: str, work: object) -> dict[str, Any] | None:
        """Answers as `load_step` would, if the job came with its steps."""
        if callable(name) or not callable(work):
            raise TypeError(
                "a step takes a name, a function that is not yet called, and its args: "
                'ctx.step("charge", charge, order)'
            )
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

    def _result_text(self, result: object) -> str | None:
        return None if result is None else result_text(self._run.task, result)

    def _fake_completion(self, result: object) -> None:
        flow_of(self._run).fake_result = self._result_text(result) or "null"

    def _completion(self, lease: dict[str, Any], result: object) -> Statement[None]:
        text = self._result_text(result)
        call = "pgrondo.complete($1::bigint, $2::bigint, $3::jsonb)::text"
        return Statement(lease["schema"], call, (lease["lease"], self.id, text), nothing)


def _is_plain_name(name: object) -> bool:
    return isinstance(name, str) and 0 < len(name) <= 250 and name.isprintable()


def value_of(type: str, reply: dict[str, Any]) -> Any:
    if reply.get("error") is None:
        return reply.get("value")
    code = reply.get("code", "invalid")
    is_final = code == "invalid" and type in ("save_step", "call")
    raise (Refused if is_final else CallFailed)(reply["error"], code)


def check_transaction(conn: object, *, is_async: bool) -> None:
    driver = _drivers.driver(conn)
    if driver.owns_transaction:
        raise TypeError("complete needs the connection of your transaction, not a pool or engine")
    if driver.is_async and not is_async:
        raise TypeError("an async connection needs an `async def` task")
