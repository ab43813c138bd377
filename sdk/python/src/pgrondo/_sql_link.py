"""Answers a task's requests by SQL, where there is no supervisor to ask."""

import asyncio
import inspect
import logging
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from functools import cache
from importlib.resources import files
from typing import Any

from . import _drivers, _frameworks
from ._attempt import Deliver, line
from ._statement import Statement, as_is
from ._values import loads
from .errors import Refused

_LEVELS = {"error": logging.ERROR, "warn": logging.WARNING, "debug": logging.DEBUG}
_log = logging.getLogger("pgrondo")


@cache
def requests() -> dict[str, str]:
    """The SQL for each request, copied from sdk/contract."""
    found: dict[str, str] = loads((files(__package__) / "_requests.json").read_text())
    return found


def request(schema: str, lease: int | str, type: str, id: int, fields: str) -> Statement[Any]:
    given = "(SELECT $1::bigint, $2::bigint, $3::jsonb) given (lease, job, asked)"
    expression = f"(SELECT {requests()[type]} FROM {given})"
    if type == "isolate":
        held = {"lease": str(lease), "schema": schema}
        return Statement(schema, expression, (lease, id, fields), lambda _: held)
    return Statement(schema, expression, (lease, id, fields), as_is)


class SqlLink:
    """For one job. A thread of its own runs the requests in order, so that none blocks the loop
    or is interrupted halfway, and so that Django gives it a connection outside the task's."""

    def __init__(
        self,
        database: object,
        schema: str,
        lease: str,
        loop: Callable[[], asyncio.AbstractEventLoop],
        name: str | None = None,
    ) -> None:
        self._name = name
        self._database, self._schema, self._lease, self._loop = database, schema, lease, loop
        self._thread, self._is_used = ThreadPoolExecutor(1, "pgrondo-requests"), False
        self._feed_error: str | None = None
        self._isolating: Future[None] | None = None
        self._isolated: dict[str, Any] | None = None

    def isolate(self, id: int) -> Future[None] | None:
        """Before the task starts, since by `complete` it may hold the pool's last connection.
        If this fails, `complete` asks again."""
        if self._database is not None:
            self._isolating = self._thread.submit(self._answer, "isolate", id, "{}", lambda _: None)
        return self._isolating

    def ask(self, type: str, id: int, fields: str, deliver: Deliver | None) -> None:
        if type == "log":
            said = loads(fields)
            _log.log(_LEVELS.get(said["level"], logging.INFO), "job %d: %s", id, said["message"])
        if self._database is not None:
            self._is_used = True
            self._thread.submit(self._answer, type, id, fields, deliver)
        elif type not in ("log", "progress"):
            wanted = "..." if self._name is None else f"{{{self._name!r}: ...}}"
            advice = f"give one to app.handler(database={wanted})"
            raise Refused(f"over HTTP, {type} needs a database: {advice}", "unavailable")

    def close(self) -> Future[None] | None:
        """Done once all that the task asked has been written."""
        if self._isolating is None:
            return None
        closed = self._thread.submit(_frameworks.close_django_connections)
        self._thread.shutdown(wait=False)
        return closed if self._is_used or self._isolating.done() else None

    def confirm(self, id: int, outcome: bytes) -> bytes:
        """After `close`. A feed skips nothing, so an attempt that lost an entry has failed."""
        if self._feed_error is None or outcome.startswith(b'{"type":"failed"'):
            return outcome
        error = f"could not store the job's feed: {self._feed_error}"
        return line({"type": "failed", "id": id, "error": error})

    def _answer(self, type: str, id: int, fields: str, deliver: Deliver | None) -> None:
        is_entry = type in ("emit", "log")
        if is_entry and self._feed_error is not None:
            return
        try:
            if type == "isolate":
                value = self._isolated = self._isolated or self._fetch(type, id, fields)
            else:
                value = self._fetch(type, id, fields)
            reply: dict[str, Any] = {"value": value}
        except Exception as error:
            reply = _refusal(error)
            if is_entry and reply["code"] == "unavailable":
                self._feed_error = reply["error"]
        if deliver is not None:
            # A task may have asked from an event loop of its own, and closed it since.
            with suppress(RuntimeError):
                deliver(reply)
        elif "error" in reply:
            _log.warning("job %d: could not store its %s: %s", id, type, reply["error"])

    def _fetch(self, type: str, id: int, fields: str) -> Any:
        statement = request(self._schema, self._lease, type, id, fields)
        if inspect.iscoroutine(value := _drivers.run(self._database, statement)):
            return asyncio.run_coroutine_threadsafe(value, self._loop()).result()
        return value


def _refusal(error: BaseException) -> dict[str, Any]:
    # SQLAlchemy and Django wrap the driver's error, and the first adds the statement's values.
    cause: BaseException | None = error
    while cause is not None:
        if state := getattr(cause, "sqlstate", None) or getattr(cause, "pgcode", None):
            is_refused = state.startswith(("22", "54"))
            code = "stale" if state == "55000" else "invalid" if is_refused else "unavailable"
            return {"code": code, "error": str(cause).partition("\n")[0]}
        cause = cause.__cause__
    return {"code": "unavailable", "error": str(error).partition("\n")[0] or repr(error)}
