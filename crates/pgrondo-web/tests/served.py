"""A running server, the queue behind it, and waiting for either."""

import html
import http.client
import json
import os
import random
import re
import subprocess
import uuid
from dataclasses import dataclass
from urllib.parse import urlencode, urlsplit

from kit.waiting import PATIENCE, wait_until
from playwright.sync_api import expect

BINARY = os.environ["PGRONDO_BIN"]
TOKEN = "a token of some length"
PAGES = ["/", "/queues", "/jobs", "/dead", "/workers", "/schedules", "/batches"]
PAGES += ["/kinds", "/subscriptions", "/storage"]


def wait_for(probe):
    return wait_until("the server shows it", probe)


def expect_address(tab, ending):
    """The page's script tidies the address a moment after its text is shown."""
    expect(tab).to_have_url(re.compile(re.escape(ending) + "$"))


def environment(extra):
    return {
        k: v for k, v in os.environ.items() if not k.startswith("PGRONDO_") or k == "PGRONDO_PG_BIN"
    } | extra


@dataclass
class Answer:
    status: int
    headers: http.client.HTTPMessage
    body: str

    @property
    def json(self):
        return json.loads(self.body)

    @property
    def text(self):
        """What a reader sees, with its spaces collapsed."""
        return " ".join(html.unescape(re.sub(r"<[^>]*>", "", self.body)).split())

    def refuses(self, status, code, words=""):
        error = self.json["error"]
        assert (self.status, error["code"]) == (status, code), error
        assert words in error["message"], error


class Server:
    def __init__(self, flags, extra_environment):
        listen = [] if "--listen" in flags else ["--listen", "0"]
        self.process = subprocess.Popen(
            [BINARY, "serve", *listen, *flags],
            stdout=subprocess.PIPE,
            text=True,
            env=environment(extra_environment),
        )
        self.url = self.process.stdout.readline().strip()
        self.host = urlsplit(self.url).netloc
        assert self.host, "the server did not start"

    def stop(self):
        self.process.terminate()
        self.process.communicate(timeout=PATIENCE)
        return self.process.returncode

    def request(self, method, path, body=None, **headers):
        connection = http.client.HTTPConnection(self.host, timeout=PATIENCE)
        if isinstance(body, dict):
            body = json.dumps(body)
        if isinstance(body, str):
            body = body.encode()
        headers = {name.replace("_", "-"): value for name, value in headers.items()}
        connection.request(method, path, body, headers)
        response = connection.getresponse()
        answer = Answer(response.status, response.headers, response.read().decode())
        connection.close()
        return answer

    def get(self, path, **headers):
        """Asks until the page has done its counting."""
        return wait_for(lambda: (a := self.request("GET", path, **headers)).status != 202 and a)

    def post(self, path, body=None, **headers):
        return self.request("POST", path, body, **headers)

    def submit(self, path, **fields):
        """Posts a form as a browser without scripts does, and follows the redirect."""
        answer = self.post(path, urlencode(fields), Origin=f"http://{self.host}")
        return self.get(answer.headers["location"]) if answer.status == 303 else answer

    def open(self, tab, path):
        tab.goto(self.url + path[1:])
        tab.wait_for_selector("main[data-status=ready]")

    def shows(self, path, words):
        return wait_for(lambda: words in (page := self.get(path)).text and page)


class Queue:
    """Plays producer and worker in SQL."""

    def __init__(self, connection, url):
        self.connection, self.url, self.worker = connection, url, uuid.uuid4()

    def one(self, query, *params):
        return self.connection.execute(query, params).fetchone()[0]

    def enqueue(self, kind="greet", args="{}", queue="default", **options):
        query = "SELECT pgrondo.enqueue(%s, %s::jsonb, %s, %s::jsonb)"
        return self.one(query, kind, args, queue, json.dumps(options))

    def state(self, job):
        return self.one("SELECT state FROM pgrondo.job(%s)", job)

    def beat(self, **info):
        info = json.dumps({"lease": "1h"} | info)
        self.one("SELECT pgrondo.heartbeat(%s, '{}', %s::jsonb)", self.worker, info)

    def claim(self, queue="default"):
        lease = random.getrandbits(62)
        query = "SELECT max(id) FROM pgrondo.claim(%s, %s, %s)"
        return lease, wait_for(lambda: self.one(query, queue, self.worker, lease))

    def finish(self, lease, job, outcome="completed", **more):
        query = "SELECT count(*) FROM pgrondo.finish(ARRAY[%s::int8], ARRAY[%s::int8], %s::jsonb[])"
        assert self.one(query, lease, job, [json.dumps({"outcome": outcome} | more)]) == 0

    def work(self, outcome="completed", queue="default", **more):
        self.finish(*self.claim(queue), outcome, **more)

    def dead(self, error, kind="greet", queue="default"):
        job = self.enqueue(kind, queue=queue, priority=1)
        self.work("failed", queue, error=error, fatal=True)
        return job
