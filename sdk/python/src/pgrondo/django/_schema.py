"""Keeps the queue's schema in step with `migrate` and with the test runner."""

import random
import sys
import time
from typing import Any

from django.core import mail
from django.db import OperationalError, connections

from .. import _binary
from .._emptying import empty
from ._app import app

_LOCK_PATIENCE = 60
# A lock that was not to be had in time, and a deadlock.
_LOCK_FAILURES = ("55P03", "40P01")


def _holds_the_queue(using: str) -> bool:
    return using in app._aliases.all and connections[using].vendor == "postgresql"


def install(using: str, verbosity: int = 1, stdout: Any = None, **_: Any) -> None:
    if not _holds_the_queue(using):
        return
    connection, script = connections[using], _binary.migration_sql(app.schema)
    deadline = time.monotonic() + _LOCK_PATIENCE
    while True:
        try:
            with connection.cursor() as cursor:
                cursor.execute(script)
            break
        except OperationalError as error:
            # The script gives up on a lock quickly, so that no worker queues behind it.
            cause = error.__cause__
            code = getattr(cause, "sqlstate", None) or getattr(cause, "pgcode", None)
            may_retry = not connection.in_atomic_block and time.monotonic() < deadline
            if code not in _LOCK_FAILURES or not may_retry:
                raise
            time.sleep(random.uniform(0.2, 0.8))
    if verbosity >= 1:
        (stdout or sys.stdout).write(f"The job queue's schema {app.schema} is up to date.\n")


def prepare_for_tests(using: str, plan: object = None, **_: Any) -> None:
    """Runs once the test database is made, and after the flush of each `TransactionTestCase`."""
    # Only the test runner makes an outbox.
    if not hasattr(mail, "outbox") or not _holds_the_queue(using):
        return
    from ..testing import save_subscriptions

    # Only a flush sends no plan. It knows the tables of models, and not ours.
    if plan is None:
        with connections[using].cursor() as cursor:
            empty(cursor, app.schema)
    save_subscriptions(app, connections[using])
