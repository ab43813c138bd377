"""What the queue answers: the rows of its views, with their SQL names."""

from collections.abc import Callable
from dataclasses import MISSING, dataclass, fields
from datetime import datetime
from typing import Any, Self, TypeVar

from .options import State

R = TypeVar("R")


class JobId(int):
    """A job's id. `duplicate` is true if a `unique_key` matched a job that was already there."""

    duplicate: bool = False

    @classmethod
    def _of(cls, row: dict[str, Any]) -> Self:
        id = cls(row["id"])
        id.duplicate = row["duplicate"]
        return id


@dataclass(frozen=True, slots=True)
class Job:
    id: int
    queue: str
    kind: str
    args: Any
    state: State
    attempt: int
    max_attempts: int
    priority: int
    key: str | None
    meta: dict[str, Any] | None
    batch: int | None
    options: dict[str, Any] | None
    enqueued_at: datetime
    run_at: datetime | None
    started_at: datetime | None
    finished_at: datetime | None
    error: str | None
    result: Any
    progress: dict[str, Any] | None
    checkpoint: Any
    abridged: bool = False
    """True if a page left out args, a result or a checkpoint of over 64 KiB. `job` has them."""


@dataclass(frozen=True, slots=True)
class Page:
    """Jobs, newest first. Pass `next` as `before` for the following page, until it is None."""

    jobs: list[Job]
    next: int | None


@dataclass(frozen=True, slots=True)
class Attempt:
    attempt: int
    outcome: str
    started_at: datetime | None
    ended_at: datetime
    retry_at: datetime | None
    error: str | None
    result: Any
    worker: str | None = None
    """The id of the worker that ran it."""


@dataclass(frozen=True, slots=True)
class Explanation:
    """Why a job is not running: a fixed word, and a sentence with the ids, names and times."""

    reason: str
    detail: str


@dataclass(frozen=True, slots=True)
class Parent:
    id: int
    kind: str
    state: State
    result: Any
    error: str | None


@dataclass(frozen=True, slots=True)
class CalledJob:
    """A job that another started with `ctx.call` or `ctx.gather`, under that call's `name`."""

    name: str
    id: int
    kind: str
    state: State
    result: Any
    error: str | None


@dataclass(frozen=True, slots=True)
class Batch:
    id: int
    name: str | None
    state: str
    total: int
    pending: int
    completed: int
    cancelled: int
    dead: int
    created_at: datetime
    closed_at: datetime | None
    ended_at: datetime | None
    on_success: int | None
    on_end: int | None


@dataclass(frozen=True, slots=True)
class Queue:
    queue: str
    ready: int
    running: int
    scheduled: int
    retrying: int
    blocked: int
    dead: int
    oldest_ready_at: datetime | None
    workers: int
    paused_at: datetime | None
    paused_by: str | None
    pause_reason: str | None
    key_limit: int | None
    max_running: int | None
    rate: str | None
    burst: int | None
    rate_limits: list[str] | None
    low_priority_share: float | None
    key_rate: str | None = None
    key_burst: int | None = None
    on_dead: dict[str, Any] | None = None
    step_attempts: int | None = None
    backed_off_until: datetime | None = None


@dataclass(frozen=True, slots=True)
class Schedule:
    name: str
    spec: str
    timezone: str
    kind: str
    args: Any
    queue: str
    options: dict[str, Any] | None
    missed: str
    overlap: str
    paused: bool
    next_at: datetime | None
    last_at: datetime | None
    last_job: int | None
    error: str | None = None
    """Why it could not enqueue, for as long as it cannot."""
    jitter: float | None = None
    app: str | None = None
    """The app whose code or file declares it."""


@dataclass(frozen=True, slots=True)
class Subscription:
    name: str
    topic: str
    kind: str
    queue: str
    options: dict[str, Any] | None
    app: str | None


@dataclass(frozen=True, slots=True)
class DeadCause:
    cause: str
    queue: str
    kind: str
    jobs: int
    first_at: datetime
    last_at: datetime
    example_id: int
    example_error: str | None


@dataclass(frozen=True, slots=True)
class Changed:
    """How many jobs a bulk change matched, and how many of them it changed."""

    matched: int
    changed: int


@dataclass(frozen=True, slots=True)
class FeedEntry:
    """What a job emitted or logged. Pass `seq` as `after` to go on from here."""

    seq: int
    at: datetime
    type: str
    value: Any


def _build(shape: Any, row: dict[str, Any]) -> Any:
    # Reading by field lets a newer schema add columns.
    values = {
        field.name: row.get(field.name, None if field.default is MISSING else field.default)
        for field in fields(shape)
    }
    for name, value in values.items():
        if (name == "at" or name.endswith(("_at", "_until"))) and value is not None:
            values[name] = datetime.fromisoformat(value)
    return shape(**values)


def maybe(shape: type[R]) -> Callable[[Any], R | None]:
    return lambda row: None if row is None else _build(shape, row)


def each(shape: type[R]) -> Callable[[Any], list[R]]:
    return lambda rows: [_build(shape, row) for row in rows]
