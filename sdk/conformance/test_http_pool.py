"""A pool with a `url`, against a server that answers as each job's args say."""

import base64
import json
import os
import subprocess
import threading
import time
from email.utils import formatdate
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from kit.waiting import PATIENCE
from rig import Queue, Supervisor, app, wait_for
from standardwebhooks import Webhook

OLD, NEW = ("whsec_" + base64.b64encode(letter * 32).decode() for letter in (b"o", b"n"))
TOKEN = "t0ken-in-the-address"
OUTCOME = {"pgrondo-outcome": "1"}


class Receiver(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers["content-length"]))
        job = json.loads(body)
        self.server.requests.setdefault(job["id"], []).append((body, dict(self.headers)))
        asked = job["args"]
        if asked.get("hang"):
            self.rfile.read()
            self.server.closed.append(job["id"])
        elif not asked.get("drop"):
            self.send_response(asked.get("status", 200))
            for name, value in asked.get("headers", {}).items():
                self.send_header(name, value)
            self.end_headers()
            text = asked.get("body", "").replace("ID", str(job["id"])).replace("PATH", self.path)
            try:
                self.wfile.write(text.encode())
                while asked.get("endless"):
                    self.wfile.write(b"x" * 65536)
            except OSError:
                pass

    def log_message(self, *_):
        pass


@pytest.fixture(scope="module")
def server():
    with ThreadingHTTPServer(("127.0.0.1", 0), Receiver) as server:
        server.requests, server.closed = {}, []
        server.url = f"http://127.0.0.1:{server.server_port}/hooks/{TOKEN}?key={TOKEN}2"
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


def posting(url, server, queue, *flags):
    flags = ["--url", server.url, "--secret-env=SECRET", f"--queue={queue}", *flags]
    return Supervisor(url, *flags, env={"SECRET": f"{OLD} {NEW}", "no_proxy": "127.0.0.1"})


@pytest.fixture(scope="module")
def supervisor(url, server):
    with posting(url, server, f"posted{server.server_port}") as supervisor:
        yield supervisor
        assert TOKEN not in supervisor.log()


@pytest.fixture
def posted(supervisor, server, conn):
    return Queue(conn, f"posted{server.server_port}")


def test_a_job_is_signed_with_each_secret(posted, server):
    id = posted.add("greet", {"name": "Zoë", "large": "x" * 200_000})
    assert posted.result(id) is None
    [(body, headers)] = server.requests[id]
    for secret in (OLD, NEW):
        job = Webhook(secret).verify(body, headers)
    assert (job["kind"], job["args"]["name"], job["timeout"]) == ("greet", "Zoë", 300)
    assert (headers["webhook-id"], job["schema"]) == (f"job_{id}", "pgrondo")
    assert int(job["lease"]) != 0


@pytest.mark.parametrize(
    ("answer", "result"),
    [
        ({"status": 201, "body": '{"n": 9007199254740993}'}, {"n": 9007199254740993}),
        ({"body": "OK"}, "OK"),
        ({"endless": True}, "x" * 2**20),
        ({"headers": OUTCOME, "body": '{"type":"completed","id":ID,"result":[1]}'}, [1]),
    ],
    ids=["json", "text", "endless", "outcome"],
)
def test_a_success_completes_the_job(posted, answer, result):
    assert posted.result(posted.add("k", answer)) == result


@pytest.mark.parametrize(
    ("answer", "attempts", "says"),
    [
        ({"status": 408}, 2, "HTTP 408"),
        ({"status": 429}, 2, "HTTP 429"),
        ({"status": 503, "body": "busy"}, 2, "busy"),
        ({"drop": True}, 2, "no answer from http://127.0.0.1"),
        ({"headers": {"content-length": "9"}, "body": "cut"}, 2, "no answer"),
        ({"status": 404, "body": "Cannot POST PATH"}, 1, "Cannot POST /hooks/[hidden]"),
        ({"status": 400, "endless": True}, 1, "HTTP 400"),
        ({"status": 307, "headers": {"location": "/elsewhere"}}, 1, "not followed"),
        ({"headers": OUTCOME, "endless": True}, 1, "over 16 MiB"),
        ({"headers": OUTCOME, "body": '{"type":"completed","id":0}'}, 1, "is not one for job"),
    ],
)
def test_a_failure_is_retried_or_fatal(posted, server, answer, attempts, says):
    id = posted.add("k", answer, max_attempts=2, backoff=0.01)
    state, error = posted.ending(id)
    assert (state, len(server.requests[id])) == ("dead", attempts)
    assert says in error and TOKEN not in error and len(error) < 3000


@pytest.mark.parametrize("as_date", [False, True])
def test_retry_after_replaces_the_back_off(posted, as_date):
    due = time.time() + 7200
    after = formatdate(due, usegmt=True) if as_date else "7200"
    id = posted.add("k", {"status": 429, "headers": {"retry-after": after}})
    wait_for("the failure", lambda: posted.outcomes(id))
    assert posted.job(id).run_at.timestamp() == pytest.approx(due, abs=PATIENCE)


def test_a_timeout_closes_the_request(posted, server):
    id = posted.add("k", {"hang": True}, timeout=1, max_attempts=1)
    state, error = posted.ending(id)
    assert state == "dead" and error.startswith("timed out after 1s")
    wait_for("the end of the request", lambda: id in server.closed)


def test_a_key_holds_its_next_job_until_a_cancel_closes_the_request(posted, server):
    first, second = (posted.add("k", {"hang": hang}, key="a", key_limit=1) for hang in (1, 0))
    wait_for("the request", lambda: first in server.requests)
    posted.result(posted.add("k", {}))
    assert second not in server.requests
    app.cancel(posted.conn, first)
    assert posted.ending(first)[0] == "cancelled"
    assert posted.ending(second)[0] == "completed"
    wait_for("the end of the request", lambda: first in server.closed)


def test_a_shutdown_releases_a_job_at_no_cost(url, server, queue):
    id = queue.add("k", {"hang": True}, max_attempts=1)
    with posting(url, server, queue.name, "--grace=10ms"):
        wait_for("the request", lambda: id in server.requests)
    assert (queue.job(id).state, queue.job(id).attempt) == ("ready", 0)


@pytest.mark.parametrize(
    ("flags", "says"),
    [
        ("--url=ftp://127.0.0.1/x --secret-env=SECRET", "must begin with https://"),
        ("--url=localhost/x --secret-env=SECRET", "is not an address"),
        ("--url=http://127.0.0.1/", "--secret-env is missing"),
        (f"--url=http://127.0.0.1/ --secret-env={NEW}", "a variable that is set"),
        ("--url=http://127.0.0.1/ --secret-env=SHORT", "24 or more bytes"),
        ("--url=http://127.0.0.1/ --secret-env=SECRET -- true", "starts no process"),
        ("--secret-env=SECRET -- true", "needs a url"),
    ],
)
def test_a_bad_setting_is_refused_without_showing_a_secret(url, flags, says):
    env = {**os.environ, "DATABASE_URL": url, "SECRET": NEW, "SHORT": "whsec_c2hvcnQ="}
    command = [env["PGRONDO_BIN"], "run", *flags.split()]
    done = subprocess.run(command, env=env, capture_output=True, text=True, timeout=PATIENCE)
    assert done.returncode == 2 and says in done.stderr
    assert NEW not in done.stderr and "c2hvcnQ" not in done.stderr
