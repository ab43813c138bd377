"""The helpers of `pgrondo.testing` for a Django project. They work inside a `TestCase`."""

from typing import Unpack

from .. import testing
from ..options import Filter
from ..records import Job
from ._app import app

__all__ = ["drain", "enqueued"]


def enqueued(**filter: Unpack[Filter]) -> list[Job]:
    """Every matching job, oldest first."""
    return testing.enqueued(app, app._default_connection(), **filter)


def drain(*queues: str, raise_errors: bool = True, skip_delays: bool = False) -> int:
    """Run every job that can start now. An async test awaits `sync_to_async(drain)()`."""
    how = {"raise_errors": raise_errors, "skip_delays": skip_delays}
    return testing.drain(app, app._default_connection(), *queues, **how)
