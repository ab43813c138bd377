"""Runs the jobs that a pool with a `url` posts: as a plain function, under WSGI or under ASGI."""

import asyncio
import contextvars
import inspect
import threading
from collections.abc import Awaitable, Callable, Mapping
from concurrent.futures import Future, wait
from http import HTTPStatus
from typing import Any, NamedTuple

from . import _drivers, _frameworks, _tracing
from ._attempt import Run, line
from ._channel import parse
from ._crossing import spare_loop, spare_threads
from ._perform import perform, perform_async
from ._served import Served
from ._sql_link import SqlLink
from ._threads import interrupter
from ._webhooks import Verifier

Message = Mapping[str, Any]
Loop = Callable[[], asyncio.AbstractEventLoop]


class Response(NamedTuple):
    status: int
    headers: dict[str, str]
    body: bytes


def _refusal(status: int, cause: str) -> Response:
    allow = {"allow": "POST"} if status == 405 else {}
    return Response(status, {"content-type": "text/plain; charset=utf-8", **allow}, cause.encode())


def _answer(outcome: bytes) -> Response:
    return Response(200, {"content-type": "application/json", "pgrondo-outcome": "1"}, outcome)


def _lowered(headers: Mapping[str, str]) -> dict[str, str]:
    return {name.lower(): value for name, value in headers.items()}


def _check_database(database: object) -> None:
    """A step must be committed when it is saved, and requests may come from several threads."""
    if database is None or _drivers.driver(database).owns_transaction:
        return
    is_django = database.__class__.__module__.startswith("django.")
    if not is_django and getattr(database, "autocommit", None) is not True:
        raise TypeError(
            "the handler's database must be a pool, an engine, django.db.connection, "
            "or a psycopg connection with autocommit"
        )


class Handler:
    """`App.handler` makes one. Call it with a request's raw body and its headers."""

    def __init__(self, app: Served, secret: str, database: object, max_body: int) -> None:
        self._app, self._verifier, self._max_body = app, Verifier(secret), max_body
        self._database = database
        for each in database.values() if isinstance(database, Mapping) else [database]:
            if not inspect.isroutine(each):
                _check_database(each)
        self._started: Future[None] | None = None
        self._starting = threading.Lock()
        self.asgi = _Asgi(self)
        """An ASGI application, to serve or to mount."""

    def __call__(self, body: bytes | str, headers: Mapping[str, str]) -> Response:
        """Check the signature, run the job, and say what to answer."""
        if isinstance(frame := self._accept(body, headers), Response):
            return frame
        self._start(spare_loop).result()
        if isinstance(run := self._run_of(frame, spare_loop), Response):
            return run
        link = self._link(run, spare_loop)
        timer = None
        # The supervisor stops a job by hanging up, which only ASGI can hear.
        if (timeout := run.frame.get("timeout")) is not None:
            timer = threading.Timer(timeout, run.stop, ["timeout"])
            timer.daemon = True
            timer.start()
        try:
            if (isolating := link.isolate(run.frame_id)) is not None:
                wait([isolating], _patience(timeout))
            if run.task._is_async:
                work = perform_async(run)
                outcome = asyncio.run_coroutine_threadsafe(work, spare_loop()).result()
            else:
                outcome = _perform_here(run)
        finally:
            if timer is not None:
                timer.cancel()
            if (closed := link.close()) is not None:
                closed.result()
        return _answer(link.confirm(run.frame["id"], outcome))

    async def handle(self, body: bytes | str, headers: Mapping[str, str]) -> Response:
        """The same for async code. An async task runs on this loop. A cancel stops the job."""
        loop = asyncio.get_running_loop()
        if isinstance(frame := self._accept(body, headers), Response):
            return frame
        await asyncio.shield(asyncio.wrap_future(self._start(lambda: loop)))
        if isinstance(run := self._run_of(frame, lambda: loop), Response):
            return run
        link = self._link(run, lambda: loop)
        timeout, began = run.frame.get("timeout"), loop.time()
        work: asyncio.Future[bytes] | None = None
        try:
            if (isolating := link.isolate(run.frame_id)) is not None:
                await asyncio.wait([asyncio.wrap_future(isolating)], timeout=_patience(timeout))
            if run.task._is_async:
                work = loop.create_task(perform_async(run))
            else:
                variables = contextvars.copy_context()
                work = loop.run_in_executor(spare_threads(), variables.run, _perform_here, run)
            left = None if timeout is None else began + timeout - loop.time()
            await asyncio.wait([work], timeout=left)
            if not work.done():
                run.stop("timeout")
                await asyncio.wait([work])
        except asyncio.CancelledError:
            run.stop("timeout" if _is_time_up(timeout, loop.time() - began) else "lost")
            if work is not None:
                await asyncio.wait([work])
            raise
        finally:
            if (closed := link.close()) is not None:
                await asyncio.wrap_future(closed)
        return _answer(link.confirm(run.frame["id"], work.result()))

    def wsgi(self, environ: dict[str, Any], start_response: Callable[..., object]) -> list[bytes]:
        """A WSGI application, to serve or to mount."""
        headers = {
            name[5:].replace("_", "-").lower(): value
            for name, value in environ.items()
            if name.startswith("HTTP_")
        }
        length = headers["content-length"] = environ.get("CONTENT_LENGTH") or ""
        response = self._refuse_early(environ["REQUEST_METHOD"], headers)
        if response is None:
            if length.isdecimal():
                response = self(environ["wsgi.input"].read(int(length)), headers)
            elif environ.get("wsgi.input_terminated"):
                response = self(environ["wsgi.input"].read(self._max_body + 1), headers)
            else:
                response = _refusal(411, "the request does not say its length")
        status = f"{response.status} {HTTPStatus(response.status).phrase}"
        start_response(status, _header_list(response))
        return [response.body]

    def _too_large(self) -> Response:
        return _refusal(413, f"the job is over the handler's max_body of {self._max_body} bytes")

    def _refuse_early(self, method: str, headers: Mapping[str, str]) -> Response | None:
        if method != "POST":
            return _refusal(405, "jobs come by POST")
        if problem := self._verifier.problem_with_headers(headers):
            return _refusal(401, problem)
        length = headers.get("content-length", "")
        if length.isdecimal() and (len(length) > 20 or int(length) > self._max_body):
            return self._too_large()
        return None

    def _accept(self, body: bytes | str, headers: Mapping[str, str]) -> dict[str, Any] | Response:
        if not isinstance(body, bytes | bytearray | str):
            raise TypeError("the handler needs the request's raw body, which is what was signed")
        raw = body.encode(errors="replace") if isinstance(body, str) else body
        if len(raw) > self._max_body:
            return self._too_large()
        if problem := self._verifier.problem(_lowered(headers), raw):
            return _refusal(401, problem)
        try:
            frame = parse(raw.decode())
            id = int(frame["id"])
            if "kind" not in frame:
                return _answer(line({"type": "failed", "id": id, "error": frame["error"]}))
            if missing := {"queue", "attempt", "max_attempts", "args"} - frame.keys():
                raise KeyError(missing)
            if not isinstance(frame["kind"], str):
                raise TypeError(frame["kind"])
        except (ValueError, LookupError, TypeError, RecursionError):
            return _refusal(400, "the body is not a job")
        return frame

    def _run_of(self, frame: dict[str, Any], loop: Loop) -> Run | Response:
        if (task := self._app._tasks.get(frame["kind"])) is None:
            return _answer(line({"type": "unknown_kind", "id": int(frame["id"])}))
        run = Run(frame, task)
        run.loop, run.is_request = loop, True
        return run

    def _link(self, run: Run, loop: Loop) -> SqlLink:
        database, name = self._database, run.frame.get("database")
        if isinstance(database, Mapping):
            database = database.get(name)
        elif name is not None:
            # It may be another's, where this id is another job.
            database = None
        if inspect.isroutine(database):
            _check_database(database := database())
        database = _frameworks.for_any_thread(database)
        if database is None:
            # So that a step fails before its work, and not when its result cannot be saved.
            run.frame.pop("steps", None)
        schema = run.frame.get("schema") or self._app.schema
        run.link = link = SqlLink(database, schema, run.frame.get("lease", "0"), loop, name)
        return link

    def _start(self, loop: Loop) -> Future[None]:
        """Finds the tasks and runs the start hooks before the first job, and again before the next
        if that failed."""

        def start() -> None:
            self._app._find_tasks()
            for hook in self._app._on_start:
                if inspect.iscoroutine(done := hook()):
                    asyncio.run_coroutine_threadsafe(done, loop()).result()
            _tracing.load()

        with self._starting:
            if self._started is None or (self._started.done() and self._started.exception()):
                self._started = spare_threads().submit(start)
            return self._started


def _patience(timeout: float | None) -> float:
    """How long a task waits to be isolated. It may need no database, so it starts without."""
    return 2 if timeout is None else min(2, timeout / 10)


def _is_time_up(timeout: float | None, passed: float) -> bool:
    """The supervisor's clock started a little before ours, as the request was on its way."""
    return timeout is not None and timeout - passed < min(1, timeout / 2)


def _perform_here(run: Run) -> bytes:
    return contextvars.copy_context().run(perform, run, interrupter())


def _header_list(response: Response) -> list[tuple[str, str]]:
    return [*response.headers.items(), ("content-length", str(len(response.body)))]


class _Asgi:
    """An object, since Starlette takes a function or a method for a view."""

    def __init__(self, handler: Handler) -> None:
        self._handler = handler

    async def __call__(
        self,
        scope: Message,
        receive: Callable[[], Awaitable[Message]],
        send: Callable[[Any], Awaitable[None]],
    ) -> None:
        if scope["type"] == "lifespan":
            for _ in ("startup", "shutdown"):
                await send({"type": f"{(await receive())['type']}.complete"})
        elif scope["type"] == "http" and (response := await self._respond(scope, receive)):
            headers = [(name.encode(), value.encode()) for name, value in _header_list(response)]
            await send(
                {"type": "http.response.start", "status": response.status, "headers": headers}
            )
            await send({"type": "http.response.body", "body": response.body})

    async def _respond(
        self, scope: Message, receive: Callable[[], Awaitable[Message]]
    ) -> Response | None:
        """None if the supervisor has hung up."""
        handler = self._handler
        headers = {k.decode("latin-1").lower(): v.decode("latin-1") for k, v in scope["headers"]}
        if (refusal := handler._refuse_early(scope["method"], headers)) is not None:
            return refusal
        body, more = bytearray(), True
        while more and len(body) <= handler._max_body:
            if (message := await receive())["type"] == "http.disconnect":
                return None
            body += message.get("body", b"")
            more = message.get("more_body", False)
        work = asyncio.ensure_future(handler.handle(bytes(body), headers))

        async def cancel_on_hang_up() -> None:
            while (await receive())["type"] != "http.disconnect":
                await asyncio.sleep(0.05)
            work.cancel()

        listening = asyncio.ensure_future(cancel_on_hang_up())
        try:
            await asyncio.wait([work])
        finally:
            listening.cancel()
            work.cancel()
        return None if work.cancelled() else work.result()
