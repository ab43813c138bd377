"""Enqueue and run jobs of pgrondo, the job queue on PostgreSQL."""

from ._drivers import AsyncConnection, Connection
from ._enqueue import NewJob, OutgoingJob
from .app import App, TaskOptions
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
    CalledJob,
    Changed,
    DeadCause,
    Explanation,
    FeedEntry,
    Job,
    JobId,
    Page,
    Parent,
    Queue,
    Schedule,
    Subscription,
)
from .task import Task

__all__ = [
    "App",
    "AsyncConnection",
    "AsyncContext",
    "Attempt",
    "Batch",
    "CallFailed",
    "CalledJob",
    "Cancelled",
    "Changed",
    "Connection",
    "Context",
    "DeadCause",
    "Duration",
    "Explanation",
    "Fatal",
    "FeedEntry",
    "Filter",
    "Job",
    "JobFailed",
    "JobId",
    "NewJob",
    "Options",
    "OutgoingJob",
    "Page",
    "Parent",
    "Queue",
    "QueueSettings",
    "Retry",
    "Schedule",
    "SignalTimeout",
    "Snooze",
    "State",
    "Subscription",
    "Task",
    "TaskOptions",
    "Timing",
]
