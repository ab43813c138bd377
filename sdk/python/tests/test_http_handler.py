"""The handler for pools with a `url`, behind real servers and the real supervisor."""

import asyncio
import base64
import json
import socket
import threading
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from wsgiref.simple_server import make_server

import pgrondo
import psycopg_pool
import pytest
import uvicorn
from fastapi import FastAPI
from kit.programs import binary
from kit.waiting import ever_longer, wait_until
from psycopg.sql import SQL, Identifier
from standardwebhooks import Webhook

SECRET, OTHER = (f"whsec_{base64.b64encode(bytes([n]) * 32).decode()}" for n in (1, 2))


@contextmanager
def under_wsgi(handler):
    with make_server("127.0.0.1", 0, handler.wsgi) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        try:
            yield server.server_port
        finally:
            server.shutdown()


@contextmanager
def under_asgi(handler):
    web = FastAPI()
    web.add_route("/jobs", handler.asgi)
    server = uvicorn.Server(uvicorn.Config(web, log_config=None))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        thread = threading.Thread(target=server.run, args=[[listener]])
        thread.start()
        try:
            yield listener.getsockname()[1]
        finally:
            server.should_exit = True
            thread.join()


def signed(frame, secret=SECRET, age=timedelta()):
    body, at = json.dumps(frame), datetime.now(UTC) - age
    signature = Webhook(secret).sign("job_1", at, body)
    headers = {"Id": "job_1", "Timestamp": str(int(at.timestamp())), "Signature": signature}
    return body, {f"Webhook-{name}": value for name, value in headers.items()}


def job(kind, **args):
    return {"id": 1, "kind": kind, "queue": "q", "attempt": 1, "max_attempts": 2, "args": args}


@pytest.mark.parametrize("served", [under_wsgi, under_asgi])
def test_workflows_failures_and_timeouts_work_over_http(app, jobs, tmp_path, served):
    started, worked, began, interrupted = [], [], [], []
    app.on_start(lambda: started.append(1))

    @app.task(queue=jobs.queue)
    async def double(ctx, n):
        return await ctx.step("double", lambda: 2 * n)

    @app.task
    def flow(ctx):
        ctx.step("work", lambda: worked.append(ctx.emit("working")))
        ctx.sleep("nap", 0.01)
        name, payload = ctx.wait_for_any(["yes", "no"])
        return [name, ctx.call("child", double.job(payload))]

    @app.task
    def fatal(ctx):
        raise pgrondo.Retry("busy", delay=0) if ctx.attempt == 1 else pgrondo.Fatal("no such user")

    @app.task
    async def endless(ctx):
        began.append(ctx.id)
        try:
            await asyncio.Event().wait()
        finally:
            interrupted.append((ctx.id, ctx.cancelled))

    pool = psycopg_pool.ConnectionPool(jobs.url, min_size=1, open=True)
    with pool, served(app.handler(SECRET, database=pool)) as port:
        flags = [f"--url=http://127.0.0.1:{port}/jobs", "--secret-env=SECRET", "--poll=off"]
        command = [binary(), "run", f"--queue={jobs.queue}", *flags]
        with jobs.program(command, tmp_path, env={"SECRET": SECRET, "NO_PROXY": "127.0.0.1"}):
            jobs.reaches(id := jobs.add(flow), "blocked")
            jobs.signal(id, "yes", 21)
            assert jobs.result(id) == ["yes", 42]
            assert [entry.value for entry in app.feed(jobs.conn, id)] == ["working"]

            id = jobs.add(fatal, max_attempts=5, backoff="1h")
            assert "no such user" in jobs.error(id)
            assert len(jobs.outcomes(id)) == 2
            for timeout in ever_longer(0.5):
                id = jobs.add(endless, timeout=timeout)
                assert "timed out" in jobs.error(id)
                if id in began:
                    break
            wait_until("the task is interrupted", lambda: (id, True) in interrupted)
    assert (started, worked, began.count(id)) == ([1], [None], 1)


def test_only_a_fresh_and_rightly_signed_job_runs(app):
    ran = []
    app.task("greet")(lambda: ran.append(1))
    handler = app.handler(f"{OTHER} {SECRET}", max_body=1000)
    body, headers = signed(job("greet"))
    refused = [
        (401, body, {}),
        (401, body + " ", headers),
        (401, *signed(job("greet"), "whsec_" + "A" * 44)),
        (401, *signed(job("greet"), age=timedelta(minutes=6))),
        (401, *signed(job("greet"), age=timedelta(minutes=-6))),
        (400, *signed([])),
        (400, *signed({"id": 1, "kind": "greet"})),
        (413, *signed(job("greet", text="x" * 1000))),
    ]
    for status, *request in refused:
        assert handler(*request).status == status
    assert not ran
    assert json.loads(handler(body, headers).body) == {"type": "completed", "id": 1}
    assert json.loads(handler(*signed(job("other"), OTHER)).body)["type"] == "unknown_kind"
    for secret in ("", None, "whsec_" + "A" * 28, "whsec_not base64!"):
        with pytest.raises(ValueError, match="whsec_ and then"):
            app.handler(secret)


def test_a_step_without_a_database_is_fatal_before_its_work(app):
    ran = []
    app.task("flow")(lambda ctx: ctx.step("work", ran.append, 1))
    outcome = json.loads(app.handler(SECRET)(*signed({**job("flow"), "steps": {}})).body)
    assert outcome["fatal"] and "app.handler(database=...)" in outcome["error"]
    assert not ran


@pytest.mark.parametrize(("hang_up", "reason"), [(0, "lost"), (1.1, "timeout")])
def test_a_hang_up_just_before_the_timeout_is_the_timeout(app, hang_up, reason):
    reasons = []

    async def post():
        body, headers = signed({**job("endless"), "timeout": 2})
        messages = asyncio.Queue()
        messages.put_nowait({"type": "http.request", "body": body.encode()})

        @app.task
        async def endless(ctx):
            gone = {"type": "http.disconnect"}
            asyncio.get_running_loop().call_later(hang_up, messages.put_nowait, gone)
            try:
                await asyncio.Event().wait()
            finally:
                reasons.append(ctx.stop_reason)

        headers = [(name.encode(), value.encode()) for name, value in headers.items()]
        scope = {"type": "http", "method": "POST", "headers": headers}
        await app.handler(SECRET).asgi(scope, messages.get, asyncio.Queue().put)

    asyncio.run(post())
    assert reasons == [reason]


def claimed(jobs, task):
    """The request for a new job that shares its ticket with another."""
    id = task.options(queue=jobs.queue).enqueue_many(jobs.conn, [{}, {}])[0]
    claim = SQL("SELECT {}.claim(%s, gen_random_uuid(), %s, 2)").format(Identifier(jobs.app.schema))
    jobs.conn.execute(claim, [jobs.queue, int(id)])
    return id, signed({**job(task.kind), "id": id, "lease": str(id)})


def test_a_task_completes_on_the_last_connection_of_the_handlers_pool(app, jobs):
    @app.task
    def pay(ctx):
        with pool.connection() as conn:
            ctx.complete(conn, "paid")

    id, request = claimed(jobs, pay)
    with psycopg_pool.ConnectionPool(jobs.url, min_size=1, timeout=5, open=True) as pool:
        outcome = json.loads(app.handler(SECRET, database=pool)(*request).body)
    assert outcome == {"type": "completed", "id": id}
    assert jobs.result(id) == "paid"


def test_an_async_task_completes_on_the_last_connection_of_the_handlers_pool(app, jobs):
    pool = psycopg_pool.AsyncConnectionPool(jobs.url, min_size=1, timeout=5, open=False)

    @app.task
    async def pay(ctx):
        async with pool.connection() as conn:
            await ctx.complete(conn, "paid")

    async def post(request):
        async with pool:
            return await app.handler(SECRET, database=pool).handle(*request)

    id, request = claimed(jobs, pay)
    assert json.loads(asyncio.run(post(request)).body) == {"type": "completed", "id": id}
    assert jobs.result(id) == "paid"


@pytest.mark.parametrize("trouble", ["closed", "exhausted"])
def test_a_job_that_needs_no_database_does_not_fail_with_it(app, jobs, trouble):
    app.task("greet")(lambda: "hello")
    request = signed({**job("greet"), "timeout": 5})
    pool = psycopg_pool.ConnectionPool(jobs.url, min_size=1, timeout=3600, open=True)
    with pool, pool.connection():
        if trouble == "closed":
            pool.close()
        handler = app.handler(SECRET, database=pool)
        for answer in (handler(*request), asyncio.run(handler.handle(*request))):
            assert json.loads(answer.body) == {"type": "completed", "id": 1, "result": "hello"}
