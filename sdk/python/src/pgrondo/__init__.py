"""Enqueue and run jobs of pgrondo, the job queue on PostgreSQL."""

from ._attached import Worker
from ._drivers import AsyncConnection, Connection
from ._enqueue import NewJob, OutgoingJob
from .app import App, TaskOptions
from .chunk import AsyncChunkJob, ChunkJob
from .context import AsyncContext, Context, current_job
from .errors import (
    CallFailed,
    Cancelled,
    ChildFailed,
    Duration,
    Fatal,
    JobFailed,
    Retry,
    SignalTimeout,
    Snooze,
)
from .handler import Handler, Response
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
    "AsyncChunkJob",
    "AsyncConnection",
    "AsyncContext",
    "Attempt",
    "Batch",
    "CallFailed",
    "CalledJob",
    "Cancelled",
    "Changed",
    "ChildFailed",
    "ChunkJob",
    "Connection",
    "Context",
    "DeadCause",
    "Duration",
    "Explanation",
    "Fatal",
    "FeedEntry",
    "Filter",
    "Handler",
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
    "Response",
    "Retry",
    "Schedule",
    "SignalTimeout",
    "Snooze",
    "State",
    "Subscription",
    "Task",
    "TaskOptions",
    "Timing",
    "Worker",
    "current_job",
]
