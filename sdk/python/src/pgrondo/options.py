"""The keyword arguments that SQL takes as JSON. SQL checks them, and suggests the nearest name."""

from collections.abc import Collection, Mapping
from datetime import datetime, tzinfo
from typing import Any, Literal, Protocol, TypedDict
from uuid import UUID

from .errors import Duration

State = Literal[
    "scheduled",
    "blocked",
    "ready",
    "running",
    "retrying",
    "completed",
    "cancelled",
    "dead",
]


class _Task(Protocol):
    def _as_on_dead(self) -> dict[str, Any]: ...


OnDead = _Task | Mapping[str, Any]
"""A task, or `{"kind": ..., "queue": ..., "options": ...}` for one that is defined elsewhere."""


class Options(TypedDict, total=False):
    """How a job is enqueued. `None` gives an option its default."""

    queue: str | None
    priority: int | None
    run_at: datetime | str | None
    delay: Duration | None
    expires_at: datetime | str | None
    max_attempts: int | None
    step_attempts: int | None
    backoff: Duration | None
    timeout: Duration | None
    unique_key: str | UUID | None
    on_duplicate: Literal["keep", "replace"] | None
    unique_while: Literal["live", "waiting"] | None
    unique_for: Duration | None
    key: str | UUID | None
    key_limit: int | None
    key_rate: str | None
    key_burst: int | None
    cost: int | None
    on_dead: OnDead | None
    after: Collection[int] | None
    on_parent_failure: Literal["wait", "run"] | None
    batch: int | None
    meta: Mapping[str, Any] | None
    notify: bool | None
    tenant: int | str | UUID | None


class Timing(TypedDict, total=False):
    """How a schedule reads its times, and what it does about missed and overlapping runs."""

    timezone: str | tzinfo
    missed: Literal["once", "skip", "all"]
    overlap: Literal["allow", "skip"]
    jitter: Duration | None


class QueueSettings(TypedDict, total=False):
    """A queue's limits, exact across all workers. `None` resets one."""

    key_limit: int | None
    max_running: int | None
    rate: str | None
    burst: int | None
    rate_limits: Collection[str] | None
    low_priority_share: float | None
    key_rate: str | None
    key_burst: int | None
    step_attempts: int | None
    on_dead: OnDead | None


class Filter(TypedDict, total=False):
    """Which jobs a listing or a bulk change is about."""

    queue: str
    kind: str
    key: str | UUID
    unique_key: str | UUID
    state: State
    batch: int
    since: datetime | str
    until: datetime | str
    error: str
    search: str
    cause: str
    failed: bool
    ids: Collection[int]


RIVALS = {
    "delay": "run_at",
    "run_at": "delay",
    "max_attempts": "step_attempts",
    "step_attempts": "max_attempts",
}
"""An option that is given takes the place of its rival among the defaults."""


def merge(base: Mapping[str, Any], over: Mapping[str, Any]) -> dict[str, Any]:
    merged = {**base, **over}
    for name in over:
        if name in RIVALS and over[name] is not None and RIVALS[name] not in over:
            merged.pop(RIVALS[name], None)
    if base.get("meta") and over.get("meta"):
        merged["meta"] = {**base["meta"], **over["meta"]}
    return merged
