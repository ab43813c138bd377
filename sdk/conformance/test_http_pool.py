"""A pool with a `url`, against a server that answers as each job's args say."""

import base64
import json
import os
import signal
import ssl
import subprocess
import threading
import time
from contextlib import contextmanager
from email.utils import formatdate
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from kit.waiting import PATIENCE, ever_longer
from rig import CHILDREN, Program, Queue, Supervisor, app, is_running, wait_for
from standardwebhooks import Webhook

pytestmark = pytest.mark.xdist_group("posted")

OLD, NEW = ("whsec_" + base64.b64encode(letter * 32).decode() for letter in (b"o", b"n"))
TOKEN = "t0ken-in-the-address"
# A system with no certificates, as a slim container is.
ENV = {
    "SECRET": f"{OLD} {NEW}",
    "no_proxy": "127.0.0.1",
    "SSL_CERT_FILE": os.devnull,
    "SSL_CERT_DIR": "",
}
LONG_WHEN_WRITTEN_OUT = "[" + "1e-15000," * 10_000 + "0]"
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
                self.wfile.write(text.encode() + b"\0" * asked.get("nul", 0))
                while asked.get("endless"):
                    self.wfile.write(b"x" * 65536)
            except OSError:
                pass

    def log_message(self, *_):
        pass


class Server(ThreadingHTTPServer):
    request_queue_size = 256


@contextmanager
def receiving(tls=None):
    with Server(("127.0.0.1", 0), Receiver) as server:
        server.requests, server.closed = {}, []
        if tls:
            server.socket = tls.wrap_socket(server.socket, server_side=True)
        origin = f"{'https' if tls else 'http'}://127.0.0.1:{server.server_port}"
        server.url = f"{origin}/hooks/{TOKEN}?key={TOKEN}2"
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture(scope="module")
def server():
    with receiving() as server:
        yield server


def posting(url, server, queue, *flags, **env):
    flags = ["--url", server.url, "--secret-env=SECRET", f"--queue={queue}", *flags]
    return Supervisor(url, *flags, env={**ENV, **env})


@pytest.fixture(scope="module")
def supervisor(url, server):
    with posting(url, server, f"posted{server.server_port}", PGRONDO_LOG="debug") as supervisor:
        yield supervisor
        log = supervisor.stop()
        assert not [secret for secret in (TOKEN, OLD[6:], NEW[6:]) if secret in log]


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
        ({"body": "GIF", "nul": True}, "GIF\ufffd"),
        ({"body": r'"\u0000"'}, r'"\u0000"'),
        ({"body": r'"\\u0000"'}, r"\u0000"),
        ({"body": r'"\ud800"'}, r'"\ud800"'),
        ({"body": "1e999999"}, "1e999999"),
        ({"body": '["\\"", 1e-20000]'}, '["\\"", 1e-20000]'),
        ({"body": '["\\"1e-20000", 1e-3]'}, ['"1e-20000', 0.001]),
        ({"body": LONG_WHEN_WRITTEN_OUT}, LONG_WHEN_WRITTEN_OUT),
        ({"body": "[" * 200 + "]" * 200}, "[" * 200 + "]" * 200),
        ({"endless": True}, "x" * 2**20),
        ({"headers": OUTCOME, "body": '{"type":"completed","id":ID,"result":[1]}'}, [1]),
    ],
    ids=[
        "json",
        "text",
        "binary",
        "nul",
        "no nul",
        "surrogate",
        "huge",
        "tiny",
        "not tiny",
        "long numbers",
        "deep",
        "endless",
        "outcome",
    ],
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
        ({"status": 400, "body": "GIF", "nul": True}, 1, "GIF"),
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
    for timeout in ever_longer(1):
        id = posted.add("k", {"hang": True}, timeout=timeout, max_attempts=1)
        state, error = posted.ending(id)
        assert state == "dead" and error.startswith(f"timed out after {timeout}s")
        if id in server.requests:
            break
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


def test_a_rate_for_each_key_holds_back_only_that_key(posted, server):
    first, held, other = (posted.add("k", {}, key=key, key_rate="1/h") for key in "xxy")
    assert posted.ending(first)[0] == posted.ending(other)[0] == "completed"
    assert held not in server.requests and "rate" in posted.reason(held)


def test_more_requests_may_be_open_than_the_soft_limit_on_files(url, server, queue):
    ids = [queue.add("k", {"hang": True}, max_attempts=1) for _ in range(80)]
    flags = ["--url", server.url, "--secret-env=SECRET", f"--queue={queue.name}", "-c80"]
    run = [os.environ["PGRONDO_BIN"], "run", "--poll=off", "--grace=1ms", *flags]
    with Program(url, ["sh", "-c", 'ulimit -Sn 64; exec "$@"', "limited", *run], ENV):
        wait_for("each job", lambda: all(id in server.requests or queue.outcomes(id) for id in ids))
        assert set(ids) <= server.requests.keys()


def test_only_a_server_with_a_trusted_certificate_gets_a_job(url, queue, tmp_path):
    for name in ("server", "other"):
        request = f"req -x509 -nodes -newkey ec -pkeyopt ec_paramgen_curve:P-256 -subj /CN={name}"
        uses = "-addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE"
        command = f"openssl {request} {uses} -keyout {name}.key -out {name}.crt"
        subprocess.run(command.split(), cwd=tmp_path, check=True, capture_output=True)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(tmp_path / "server.crt", tmp_path / "server.key")
    with receiving(tls) as server:
        with posting(url, server, queue.name, SSL_CERT_FILE=str(tmp_path / "other.crt")):
            assert "certificate" in queue.ending(queue.add("k", {}, max_attempts=1))[1]
        assert not server.requests
        with posting(url, server, queue.name, SSL_CERT_FILE=str(tmp_path / "server.crt")):
            answer = {"body": "OK", "headers": {"content-length": "2"}}
            assert queue.result(queue.add("k", answer)) == "OK"
        with posting(url, server, queue.name) as supervisor:
            assert supervisor.process.wait(PATIENCE) == 1
            assert "install ca-certificates" in supervisor.log.whole()


def test_a_reload_turns_a_pool_of_children_into_one_that_posts(url, server, queue, tmp_path):
    file = tmp_path / "pgrondo.toml"
    pool = f"[pools.a]\nqueues = ['{queue.name}']\n"
    file.write_text(f"{pool}command = {json.dumps(CHILDREN['node'])}")
    kinds = "SELECT kinds FROM pgrondo.workers WHERE info -> 'pid' = to_jsonb(%s::int)"
    with Supervisor(url, "--lease=3s", env={**ENV, "HOOK": server.url}, cwd=tmp_path) as supervisor:

        def names_kinds():
            return any(row[0] for row in queue.conn.execute(kinds, [supervisor.process.pid]))

        wait_for("the child's kinds", names_kinds)
        child = queue.result(queue.add("whoami"))["pid"]
        file.write_text(f"{pool}url = {{ env = 'HOOK' }}\nsecret_env = 'SECRET'")
        supervisor.process.send_signal(signal.SIGHUP)
        wait_for("the child to end", lambda: not is_running(child))
        # The child ran this kind in chunks.
        assert queue.result(queue.add("rows", {"body": "posted"})) == "posted"
        wait_for("it to take any kind", lambda: not names_kinds())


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
