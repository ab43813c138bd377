"""Helpers for an application's own tests. None of them needs a supervisor.

`Recorder` and `FakeJob` need no database either. The others use the test's own.
"""

from ._drain import adrain, drain, enqueued, save_subscriptions
from ._fake import FakeJob
from ._fixture import Jobs, fixture
from ._recorder import AsyncRecorder, Recorder

__all__ = [
    "AsyncRecorder",
    "FakeJob",
    "Jobs",
    "Recorder",
    "adrain",
    "drain",
    "enqueued",
    "fixture",
    "save_subscriptions",
]
