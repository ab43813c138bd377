"""The routes of `pgrondo serve`, and the shapes of its answers about a stored database."""

import contextlib
import http.client
import json
import re
import subprocess
from urllib.parse import urlsplit

from engine import wait_until

from .. import stored
from .shapes import shape

PAGES = "/ /queues /jobs /jobs/{dead} /dead /workers /schedules /batches /storage /healthz /readyz"
VIEWS = """queues tally workers schedules rate-limits segments config history?last=1h dead-causes
    batches batches/{batch} jobs?limit=1000 jobs/{running} jobs/{dead} jobs/{dead}/explain
    jobs/{later}/attempts jobs/{running}/steps jobs/{later}/children?limit=5 jobs/{child}/parents
    jobs/999999 jobs?unknown=1"""
# An unknown parameter is refused, so the status says that these are known.
FILTERS = """batches?before=999999&limit=1 dead-causes?queue=ended
    jobs?queue=none&kind=k&key=acme&state=dead&error=missing&search=missing&cause=none
    jobs?ids={dead},{running}&batch={batch}&before=1
    jobs?since=2000-01-01T00:00:00Z&until=2120-01-01T00:00:00Z"""
JOB = {"kind": "k", "args": {"a": 1}, "queue": "web", "options": {"delay": "1h"}}
ONCE = {"Idempotency-Key": "order-42"}
BULK = {"filter": {"queue": "ended"}}
CHANGES = [
    ("POST /api/jobs", "", JOB, ONCE),
    ("POST /api/jobs", " again", JOB, ONCE),
    ("POST /api/jobs", " without a kind", {}, {}),
    ("POST /api/jobs", " from elsewhere", JOB, {"Origin": "http://example.invalid"}),
    ("POST /api/jobs/{running}/signals/paid", "", {"amount": 1}, {}),
    *((f"POST /api/jobs/{{later}}/{verb}", "", None, {}) for verb in ("retry", "cancel", "erase")),
    ("POST /api/queues/web/pause", "", {"reason": "r", "paused_by": "ada"}, {}),
    ("POST /api/queues/web/resume", "", None, {}),
    ("PATCH /api/queues/web", "", {"max_running": 2, "key_limit": 1, "rate": "1/s"}, {}),
    ("DELETE /api/queues/web", "", None, {}),
    *((f"POST /api/schedules/yearly/{verb}", "", None, {}) for verb in ("pause", "resume", "run")),
    ("POST /api/upkeep/hold", "", {"duration": "1m"}, {}),
    ("POST /api/upkeep/release", "", None, {}),
    ("POST /api/bulk/discard", "", BULK | {"dry_run": True}, {}),
    ("POST /api/bulk/replay", "", BULK | {"rate": "100/s"}, {}),
    ("POST /api/bulk/retry", "", BULK, {}),
    ("POST /api/bulk/move", "", BULK | {"to": "web"}, {}),
    ("POST /api/bulk/cancel", "", BULK, {}),
]


@contextlib.contextmanager
def serving(binary, url):
    command = [binary, "--database-url", stored.as_role(url, "operator"), "serve", "--listen", "0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            yield urlsplit(server.stdout.readline().strip()).netloc
        finally:
            server.terminate()


def ask(host, request, body=None, headers=None):
    text = None if body is None else json.dumps(body)

    def answer():
        with contextlib.closing(http.client.HTTPConnection(host)) as connection:
            connection.request(*request.split(), text, headers or {})
            response = connection.getresponse()
            # A page says 202 while it is still counting.
            return response.status != 202 and (response, response.read().decode())

    return wait_until(f"{request} is answered", answer)


def metric_facts(text):
    yield from (
        f"{name} is a {kind}" for name, kind in re.findall(r"^# TYPE (\S+) (\S+)", text, re.M)
    )
    for name, labels in re.findall(r"^(\w+)\{(.*)\}", text, re.M):
        yield from (f"{name} has the label {label}" for label in re.findall(r'(\w+)="', labels))


def answer_facts(response, text):
    kind = response.headers.get_content_type()
    yield f"answers {response.status} with {kind}"
    if "Age" in response.headers:
        yield "has the header Age"
    yield from shape(json.loads(text)) if kind == "application/json" else metric_facts(text)


def make_history(db):
    """The stored history may be years old."""
    db.enqueue(queue="web")
    db.drain("web")

    def has_history():
        db.run("CALL pgrondo.maintain()")
        return db.rows("SELECT FROM pgrondo.history WHERE queue = 'web'")

    wait_until("upkeep has written the history", has_history)


def facts(build, release, server_url):
    with stored.loaded(release, server_url) as url:
        stored.pgrondo(build.binary, url, "migrate")
        db = stored.session(url)
        make_history(db)
        notes = db.value("SELECT notes FROM test.notes")
        ids = notes | {"later": notes["later"][0]}
        paths = [*PAGES.split(), "/metrics", *(f"/api/{view}" for view in VIEWS.split())]
        requests = [(f"GET {path}", "", None, {}) for path in paths] + CHANGES
        with serving(build.binary, url) as host:
            filtered = [f"GET /api/{view}" for view in FILTERS.split()]
            return {
                f"{each}: answers {ask(host, each.format(**ids))[0].status}" for each in filtered
            } | {
                f"{request}{case}: {fact}"
                for request, case, body, headers in requests
                for fact in answer_facts(*ask(host, request.format(**ids), body, headers))
            }
