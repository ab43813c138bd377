"""Enqueue and run jobs of pgrondo, the job queue on PostgreSQL."""

from ._enqueue import NewJob
from .app import App
from .context import AsyncContext, Context
from .errors import (
    CallFailed,
    Cancelled,
    Duration,
    Fatal,
    JobFailed,
    Retry,
    SignalTimeout,
    Snooze,
)
from .options import Filter, Options, QueueSettings, State, Timing
from .records import (
    Attempt,
    Batch,
    Changed,
    DeadCause,
    Explanation,
    Job,
    JobId,
    Page,
    Parent,
    Queue,
    Schedule,
)
from .task import Task

__all__ = [
    "App",
    "AsyncContext",
    "Attempt",
    "Batch",
    "CallFailed",
    "Cancelled",
    "Changed",
    "Context",
    "DeadCause",
    "Duration",
    "Explanation",
    "Fatal",
    "Filter",
    "Job",
    "JobFailed",
    "JobId",
    "NewJob",
    "Options",
    "Page",
    "Parent",
    "Queue",
    "QueueSettings",
    "Retry",
    "Schedule",
    "SignalTimeout",
    "Snooze",
    "State",
    "Task",
    "Timing",
]
