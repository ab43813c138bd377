"""The helpers of `pgrondo.testing` for a Django project. They work inside a `TestCase`."""

from typing import Unpack

from .. import testing
from ..options import Filter
from ..records import Job
from ._app import app

__all__ = ["drain", "enqueued"]


def enqueued(*, using: str | None = None, **filter: Unpack[Filter]) -> list[Job]:
    """Every matching job, oldest first. `using` is one of several databases' aliases."""
    return testing.enqueued(app, app._connection(_alias(using)), **filter)


def drain(
    *queues: str, raise_errors: bool = True, skip_delays: bool = False, using: str | None = None
) -> int:
    """Run every job that can start now. An async test awaits `sync_to_async(drain)()`."""
    alias = _alias(using)
    name = alias if app._aliases.are_named else None
    how = {"raise_errors": raise_errors, "skip_delays": skip_delays}
    return testing.drain(app, app._connection(alias), *queues, database=name, **how)


def _alias(using: str | None) -> str:
    return app.database if using is None else app._aliases.check(using)
