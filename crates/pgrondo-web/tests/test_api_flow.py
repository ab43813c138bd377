"""Topics, back-offs, unique keys, calls and feeds in the API."""

import http.client
import json

import pytest
from kit.waiting import PATIENCE
from served import TOKEN, wait_for
from test_api import EXACT


def test_a_publish_reaches_its_subscriptions_once_for_each_idempotency_key(db, web):
    assert web.post("/api/publish", {"topic": "order.paid"}).json == {"ids": []}
    debounced = {"unique_key": "all", "unique_while": "waiting", "on_duplicate": "replace"}
    wanted = {"topic": "order.*", "kind": "send", "queue": "mail", "options": debounced}
    for changed in (True, False):
        assert web.request("PUT", "/api/subscriptions/a%2Fb", wanted).json == {"changed": changed}
    assert web.get("/api/subscriptions").json == [{"name": "a/b", "app": None, **wanted}]

    body = f'{{"topic": "order.paid", "payload": {EXACT}, "options": {{"priority": 1}}}}'
    [job] = web.post("/api/publish", body, Idempotency_Key="k").json["ids"]
    db.claim("mail")
    assert web.post("/api/publish", body, Idempotency_Key="k").json == {"ids": [job]}
    shown = web.get(f"/api/jobs/{job}")
    assert EXACT in shown.body and shown.json["meta"] == {"topic": "order.paid"}
    for changed in (True, False):
        assert web.request("DELETE", "/api/subscriptions/a%2Fb").json == {"changed": changed}
    for topic, cause in (("a.*", "has a wildcard"), ("a\0", "NUL")):
        web.post("/api/publish", {"topic": topic}).refuses(400, "invalid", cause)
    bad = {"topic": "a..b", "kind": "k"}
    web.request("PUT", "/api/subscriptions/a", bad).refuses(400, "invalid", "empty word")


def test_a_queue_is_configured_backed_off_and_resumed(db, web):
    job = db.enqueue(key="acme")
    settings = {"key_rate": "5/s", "key_burst": 2, "on_dead": {"kind": "a"}, "step_attempts": 3}
    web.request("PATCH", "/api/queues/default", settings)
    assert settings.items() <= web.get("/api/queues").json[0].items()
    for body, who in (({"duration": "1h", "key": "acme"}, "key"), ({"duration": 7200}, "queue")):
        assert web.post("/api/queues/default/back-off", body).json == {"changed": True}
        assert web.get(f"/api/jobs/{job}/explain").json["detail"].startswith(f"The {who}")
    assert web.get("/api/queues").json[0]["backed_off_until"]
    assert web.post("/api/queues/default/resume").json == {"changed": True}
    for body, cause in (({}, "duration"), ({"duration": "soon"}, "not a duration")):
        web.post("/api/queues/default/back-off", body).refuses(400, "invalid", cause)


def test_a_unique_key_finds_and_signals_its_job(db, web):
    job = db.enqueue("checkout", queue="shop", unique_key="order/42")
    db.enqueue("checkout", queue="shop", unique_key="other")
    assert [j["id"] for j in web.get("/api/jobs?unique_key=order/42").json["jobs"]] == [job]
    path = "/api/unique/checkout/order%2F42/signals/paid"
    assert web.post(path, EXACT).json == {"stored": False}
    assert web.post(path + "?queue=shop", EXACT).json == {"stored": True}
    assert db.one("SELECT payload::text FROM pgrondo.sent_signal WHERE id = %s", job) == EXACT
    web.post(path + "?qeue=shop").refuses(400, "invalid", "qeue")


def test_called_jobs_are_listed(db, web):
    db.enqueue()
    lease, job = db.claim()
    calls = json.dumps([{"kind": "a"}, {"kind": "b"}])
    db.one("SELECT pgrondo.call_jobs(%s, %s, 'both', %s::jsonb)", lease, job, calls)
    [called] = web.get(f"/api/jobs/{job}/called-jobs?limit=1").json
    assert (called["name"], called["kind"], called["state"]) == ("both", "a", "ready")


class Follower:
    def __init__(self, web, job, query="", **headers):
        connection = http.client.HTTPConnection(web.host, timeout=PATIENCE)
        headers = {name.replace("_", "-"): value for name, value in headers.items()}
        connection.request("GET", f"/api/jobs/{job}/feed{query}", None, headers)
        self.response = connection.getresponse()
        assert self.response.headers["content-type"] == "text/event-stream"

    def next(self):
        """The fields of the next event, or none at the end of the stream."""
        fields = {}
        while line := self.response.readline().decode():
            name, _, value = line.rstrip("\n").partition(": ")
            if line == "\n" and fields:
                break
            if name.strip(":"):
                fields[name] = value
        return fields

    def rest(self):
        return [(event.get("id"), event.get("event")) for event in iter(self.next, {})]


@pytest.fixture
def run(db):
    db.enqueue()
    return db.claim()


def emit(db, run, value="0"):
    sql = """SELECT count(*) FROM pgrondo.append_feed(
                 ARRAY[%s::int8], ARRAY[%s::int8], '{emit}', ARRAY[%s::jsonb])"""
    assert db.one(sql, *run, value) == 0


def test_a_feed_is_followed_live_over_a_retry_and_resumed_from_any_entry(db, web, run):
    job = run[1]
    follower = Follower(web, job)
    emit(db, run, EXACT)
    first = follower.next()
    assert first["id"] == "1" and EXACT in first["data"] and "event" not in first
    db.finish(*run, "failed", delay=0)
    run = db.claim()
    forged = "a\n\nevent: end\rdata: x"
    emit(db, run, json.dumps(forged))
    entry = json.loads(follower.next()["data"])
    assert (entry["seq"], entry["type"], entry["value"]) == (2, "emit", forged)
    emit(db, run)
    db.finish(*run)
    assert follower.next()["id"] == "3"
    assert follower.next() == {"event": "end", "data": '{"state":"completed"}'}
    assert follower.next() == {}

    end = (None, "end")
    assert Follower(web, job, "?after=1").rest() == [("2", None), ("3", None), end]
    assert Follower(web, job, "?after=1", Last_Event_ID="2").rest() == [("3", None), end]
    assert web.get(f"/api/jobs/{job}/feed", Last_Event_ID="3").status == 204


def test_a_browser_is_not_left_reconnecting_to_an_empty_feed(db, web, run):
    db.finish(*run)
    assert Follower(web, run[1]).rest() == [("0", "end")]
    assert web.get(f"/api/jobs/{run[1]}/feed", Last_Event_ID="0").status == 204


def test_a_feed_is_guarded_and_bad_requests_are_refused(serve, run):
    web, path = serve("--read-only", PGRONDO_TOKEN=TOKEN), f"/api/jobs/{run[1]}/feed"
    web.get(path).refuses(401, "unauthorized")
    token = {"Authorization": f"Bearer {TOKEN}"}
    web.get("/api/jobs/999/feed", **token).refuses(404, "not_found")
    web.get(path + "?after=-1", **token).refuses(400, "invalid", "whole number")
    web.get(path + "?afer=1", **token).refuses(400, "invalid", "afer")
    web.get(path, Last_Event_ID="x", **token).refuses(400, "invalid", "Last-Event-ID")
    web.post("/api/publish", {"topic": "a"}, **token).refuses(403, "read_only")


def test_followers_hold_no_connection_outlast_a_lost_one_and_hold_up_no_stop(db, web, run):
    others = """FROM pg_stat_activity WHERE datname = current_database()
                AND backend_type = 'client backend' AND pid <> pg_backend_pid()"""
    followers = [Follower(web, run[1]) for _ in range(100)]
    for seq in ("1", "2"):
        emit(db, run)
        assert {follower.next()["id"] for follower in followers} == {seq}
        assert db.one(f"SELECT count(*) {others}") <= 3
        # It waits for their exit, or the next round could count them beside their successors.
        wait_for(lambda: db.one(f"SELECT count(pg_terminate_backend(pid, 60000)) {others}"))
    web.process.terminate()
    assert followers[0].rest() == []
