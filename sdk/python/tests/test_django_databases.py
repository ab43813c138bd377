"""django_project/tenants, which has a queue in each of two databases."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pgrondo
import psycopg
import pytest
from kit.database import scratch_database, shared_server_url
from kit.waiting import PATIENCE
from psycopg.conninfo import conninfo_to_dict
from test_http_handler import SECRET, job, signed

APP = pgrondo.App()
MANAGE = ["-m", "django"]


def as_setting(url):
    options = {"password": "it's not needed", **conninfo_to_dict(url)}
    name = options.pop("dbname")
    return {"ENGINE": "django.db.backends.postgresql", "NAME": name, "OPTIONS": options}


class Project:
    def __init__(self, urls):
        self.urls = urls
        paths = [Path(pgrondo.__file__).parents[1], Path(__file__).parent / "django_project"]
        self.env = os.environ | {
            "TENANTS": json.dumps({alias: as_setting(url) for alias, url in urls.items()}),
            "DJANGO_SETTINGS_MODULE": "tenants.settings",
            "PYTHONPATH": os.pathsep.join(map(str, paths)),
        }

    def python(self, *args, status=0):
        done = subprocess.run(
            [sys.executable, *args], env=self.env, capture_output=True, text=True, timeout=PATIENCE
        )
        assert done.returncode == status, done.stdout + done.stderr
        return done.stderr if status else done.stdout

    def post(self, frame, given):
        body, headers = signed({**frame, "database": "eu"})
        return json.loads(
            self.python("-m", "tenants.post", SECRET, body, json.dumps(headers), given)
        )

    def connect(self, alias):
        return psycopg.connect(self.urls[alias], autocommit=True)


@pytest.fixture
def project():
    with scratch_database(shared_server_url()) as eu, scratch_database(shared_server_url()) as us:
        yield Project({"eu": eu, "us": us})


def test_one_worker_serves_each_alias_and_a_job_enqueues_into_its_own(project):
    assert "is up to date" in project.python(*MANAGE, "migrate", "--database", "us")
    migrated = project.python(*MANAGE, "pgrondo", "migrate")
    assert "eu: Installed" in migrated and "us: The schema pgrondo is up to date" in migrated
    with project.connect("eu") as eu, project.connect("us") as us:
        for conn in (eu, us):
            APP.enqueue(conn, "tenants.tasks.bill")
        # The first parent of this worker is started by the program, and so inherits its variables.
        project.python(*MANAGE, "pgrondo", "run", "--until-empty", "--schema", "pgrondo")
        for alias, conn in [("eu", eu), ("us", us)]:
            bill, remind, last = reversed(APP.list_jobs(conn).jobs)
            assert (bill.result, remind.result, last.args) == (alias, [], {"from": alias})
    picked = project.python(*MANAGE, "pgrondo", "jobs", "list", "--database", "us", "--json")
    assert json.loads(picked)[0]["args"] == {"from": "us"}


def test_views_and_tests_reach_the_database_that_they_choose(project):
    project.python(*MANAGE, "pgrondo", "migrate")
    assert project.python("-m", "tenants.visit") == "[(1, 'eu'), (1, 'us')]\n['us']\n"


def test_the_http_handler_finds_the_tasks_of_installed_apps(project):
    assert "needs a database" in project.post(job("charge"), "nothing").get("error", "")


@pytest.mark.parametrize("given", ["a connection", "a function"])
def test_the_http_handler_saves_steps_through_the_connection_of_an_alias(project, given):
    project.python(*MANAGE, "pgrondo", "migrate")
    with project.connect("eu") as eu:
        id = APP.enqueue(eu, "charge")
        eu.execute("SELECT pgrondo.claim('default', gen_random_uuid(), 7, 1)")
        outcome = project.post({**job("charge"), "id": id, "lease": "7", "steps": {}}, given)
        assert outcome == {"type": "completed", "id": id, "result": "eu"}
        assert eu.execute("SELECT name FROM pgrondo.steps(%s)", [id]).fetchall() == [("charge",)]


def test_a_call_that_names_no_queue_is_refused(project):
    script = """
from django.core.exceptions import ImproperlyConfigured
from pgrondo.django._aliases import Aliases
for setting in [
    {"DATABASES": ["eu", "us"]},
    {"DATABASES": ["eu"], "DATABASE": lambda: "us"},
    {"DATABASES": ["eu"], "DATABASE": "default"},
    {"DATABASES": ["asia"]},
    {"DATABASES": ["eu.example"]},
    {"DATABASES": "eu"},
    {"DATABASE": lambda: "eu"},
]:
    try:
        print(Aliases(setting).current())
    except ImproperlyConfigured as error:
        print(error)
"""
    causes = ["Pass connections[alias]", "'us' holds no queue", "'default' holds no queue"]
    causes += ["'asia' is no database", "1 to 63", "takes a list", "is a function"]
    for cause, line in zip(causes, project.python("-c", script).splitlines(), strict=True):
        assert cause in line
    url = "eu=postgres://app:hunter2@127.0.0.1/shop"
    refusal = project.python(*MANAGE, "pgrondo", "doctor", "--database", url, status=1)
    assert "takes an alias" in refusal and "hunter2" not in refusal
    nodes = ["--citus", "--database", "node1"]
    assert "--citus cannot" in project.python(*MANAGE, "pgrondo", "doctor", *nodes, status=2)
