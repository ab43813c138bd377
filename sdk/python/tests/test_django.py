"""examples/newsletter, and django_project around it, on Django 5.2 and on Django 6."""

import gzip
import json
import os
import signal
import subprocess
import sys
import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import quote, urlsplit
from urllib.request import ProxyHandler, Request, build_opener

import pgrondo
import psycopg
import pytest
from kit.database import scratch_database, shared_server_url
from kit.log import Log
from kit.processes import unused_port
from kit.programs import ROOT
from kit.waiting import PATIENCE, wait_until

EXAMPLE = ROOT / "examples/newsletter"
# scripts/install.sh makes this environment, since Django 6 needs Python 3.12.
NEWER = ROOT / "target/venv-django6/bin/python"
APP = pgrondo.App(schema='Odd "one"')
TRACE = "0af7651916cd43dd8448eb211c80319c"


@pytest.fixture
def env():
    paths = [Path(pgrondo.__file__).parents[1], EXAMPLE, Path(__file__).parent / "django_project"]
    with scratch_database(shared_server_url()) as url:
        parts = urlsplit(url)
        if parts.password is None:
            user, _, host = parts.netloc.rpartition("@")
            parts = parts._replace(netloc=f"{user}:{quote('not needed')}@{host}")
        yield {k: v for k, v in os.environ.items() if k != "PGPASSWORD"} | {
            "DATABASE_URL": parts.geturl(),
            "DJANGO_SETTINGS_MODULE": "wider_settings",
            "PYTHONPATH": os.pathsep.join(map(str, paths)),
            "PYTHONUNBUFFERED": "1",
        }


def run(env, *command):
    done = subprocess.run(
        command, cwd=EXAMPLE, env=env, capture_output=True, text=True, timeout=2 * PATIENCE
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout + done.stderr


@contextmanager
def running(env, log, *command):
    with log.open("w") as output:
        process = subprocess.Popen(command, cwd=EXAMPLE, env=env, stdout=output, stderr=output)
    process.log = Log(log, process)
    try:
        yield process
    finally:
        process.terminate()
        process.wait(PATIENCE)
        process.log.show()


@pytest.fixture
def sentry():
    """A stand-in for Sentry's server, and the errors that it has been sent."""
    errors = []

    class Receiver(BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers["Content-Length"]))
            items = [json.loads(line) for line in gzip.decompress(body).splitlines()]
            errors.extend(item for item in items if "exception" in item)
            self.send_response(200)
            self.end_headers()

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Receiver) as server:
        threading.Thread(target=server.serve_forever, args=[0.05]).start()
        yield f"http://key@127.0.0.1:{server.server_port}/1", errors
        server.shutdown()


def test_the_projects_own_tests_pass_under_manage_py_on_django_5_with_psycopg2(env):
    env["DJANGO_SETTINGS_MODULE"] = "psycopg2_settings"
    output = run(env, sys.executable, "manage.py", "test", "--noinput", "readers", "vendor")
    assert "Ran 25 tests" in output


def test_they_pass_under_pytest_without_migrations_on_django_6(env):
    flags = ["-c", os.devnull, "-p", "no:cacheprovider", "--noconftest", "--nomigrations"]
    flags.append("--pyargs")
    assert "25 passed" in run(env, NEWER, "-m", "pytest", *flags, "readers.tests", "vendor.tests")


def test_the_example_runs_and_its_failures_reach_sentry_on_django_6(env, sentry, tmp_path):
    env["SENTRY_DSN"], errors = sentry
    env["no_proxy"] = "127.0.0.1"
    manage, address = [NEWER, "manage.py"], f"127.0.0.1:{unused_port()}"
    work = [*manage, "pgrondo", "run", "--poll", "off"]

    def ask(path, form=None, headers={}):  # noqa: B006
        request = Request(f"http://{address}{path}", form, headers)
        with suppress(OSError), build_opener(ProxyHandler({})).open(request) as answer:
            return json.load(answer)

    assert "is up to date" in run(env, *manage, "migrate")
    with (
        running(env, tmp_path / "worker.log", *work) as worker,
        running(env, tmp_path / "web.log", *manage, "runserver", "--noreload", address),
        psycopg.connect(env["DATABASE_URL"], autocommit=True) as conn,
    ):
        assert APP.job(conn, 1).kind == "from a migration"
        wait_until("the site is up", lambda: ask("/readers/", b"email=ada@example.com"))
        worker.log.says("Subject: Welcome")
        id = ask("/counts/", b"domain=example.com")["id"]
        wait_until("the count", lambda: ask(f"/counts/{id}/") == {"readers": 1})

        traced = {"sentry-trace": f"{TRACE}-b7ad6b7169203331-1"}
        job = ask("/readers/", b"email=x@y.invalid", traced)["job"]
        # The sleep of the first job was no error.
        (error,) = wait_until("Sentry has the failure", lambda: errors)
        assert error["exception"]["values"][-1]["value"] == "no mail server for y.invalid"
        assert error["contexts"]["trace"]["trace_id"] == TRACE
        assert error["contexts"]["pgrondo"]["id"] == job

        (weekly,) = wait_until("the schedule", lambda: APP.schedules(conn))
        assert (weekly.kind, weekly.app) == ("readers.tasks.send_to_all", "wider_settings")

        # The worker never imported this task, whose queue only the settings name.
        late = APP.enqueue(conn, "vendor.late.environment", queue="slow")
        assert APP.wait(conn, late, PATIENCE) == [None, env["DATABASE_URL"]]
        command = run(env, "ps", "-ww", "-o", "args=", "-p", str(worker.pid))
        assert "--preload" in command and "password" not in command

        assert worker.log.says("the project is imported").count("the project is imported") == 1
        worker.send_signal(signal.SIGHUP)
        worker.log.says("ready to fork", 2)

        shown = run(env, *manage, "pgrondo", "jobs", "show", str(job), "--settings=wider_settings")
        assert "readers.tasks.welcome" in shown
    assert worker.returncode == 0
    assert worker.log.whole().count("the project is imported") == 2
