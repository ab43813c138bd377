from concurrent.futures import ThreadPoolExecutor

from served import wait_for

EXACT = '{"big": 123456789012345678901234567890, "long": 0.10000000000000000000000001}'


def test_a_job_goes_in_and_comes_out_with_its_numbers_unchanged(web):
    body = f'{{"kind": "sum", "queue": "math", "args": {EXACT}, "options": {{"priority": 1}}}}'
    answer = web.post("/api/jobs", body)
    assert (answer.status, answer.json["duplicate"]) == (201, False)
    job = web.get(f"/api/jobs/{answer.json['id']}")
    assert (job.json["queue"], job.json["priority"], job.json["state"]) == ("math", 1, "ready")
    assert EXACT in job.body
    assert EXACT in web.get("/api/jobs?queue=math").body


def test_args_that_are_left_out_differ_from_null(db, web):
    for body, stored in [({"kind": "a"}, "{}"), ({"kind": "a", "args": None}, "null")]:
        job = web.post("/api/jobs", body).json["id"]
        assert db.one("SELECT args::text FROM pgrondo.job(%s)", job) == stored


def test_an_idempotency_key_makes_one_job_even_after_it_has_ended(db, web):
    def send(key="order-42"):
        return web.post("/api/jobs", {"kind": "charge"}, Idempotency_Key=key)

    with ThreadPoolExecutor(8) as pool:
        answers = list(pool.map(lambda _: send(), range(8)))
    assert sorted(answer.status for answer in answers) == [200] * 7 + [201]
    [job] = {answer.json["id"] for answer in answers}
    db.work()
    assert db.state(job) == "completed"
    assert send().json == {"id": job, "duplicate": True}
    assert send("order-43").status == 201


def test_an_idempotency_key_outlasts_the_history_of_its_job(db, web):
    def send():
        return web.post("/api/jobs", {"kind": "charge"}, Idempotency_Key="order-42").json

    db.one("SELECT pgrondo.configure('retention', '1s')")
    job = send()["id"]
    db.work()

    def is_pruned():
        db.connection.execute("CALL pgrondo.maintain()")
        return web.get(f"/api/jobs/{job}").status == 404

    wait_for(is_pruned)
    assert send() == {"id": job, "duplicate": True}


def test_a_bad_enqueue_names_its_cause_and_stores_nothing(db, web):
    for body, words in [
        ("", "kind"),
        ("{nope", "line 1"),
        (b'{"kind": "\xff"}', "line 1"),
        ({"kind": "a", "arg": 1}, "arg"),
        ({"kind": ""}, "kind"),
        ({"kind": "a", "args": "\0"}, "NUL"),
        ({"kind": "a", "options": []}, "options"),
        ({"kind": "a", "options": {"priorty": 1}}, "priorty"),
        ({"kind": "a", "options": {"delay": "soon"}}, "soon"),
        ('{"kind": "a", "args": ' + "[" * 200_000 + "]" * 200_000 + "}", "depth"),
    ]:
        web.post("/api/jobs", body).refuses(400, "invalid", words)
    body = {"kind": "a", "options": {"unique_key": "k"}}
    web.post("/api/jobs", body, Idempotency_Key="k").refuses(400, "invalid", "unique_key")
    web.post("/api/jobs", {"kind": "a"}, Idempotency_Key="k" * 256).refuses(400, "invalid", "255")
    web.post("/api/jobs", " " * ((34 << 20) + 1)).refuses(413, "too_large")
    assert db.one("SELECT count(*) FROM pgrondo.jobs") == 0


def test_a_webhook_resumes_a_waiting_job(db, web):
    job = db.enqueue()
    lease, _ = db.claim()
    wait = "SELECT coalesce(payload::text, status) FROM pgrondo.await_signal(%s, %s, 'paid/in')"
    assert db.one(wait, lease, job) == "waiting"
    db.finish(lease, job, "waiting", signal="paid/in")
    assert web.get(f"/api/jobs/{job}/explain").json["reason"] == "signal"
    assert web.post(f"/api/jobs/{job}/signals/paid%2Fin", EXACT).json == {"stored": True}
    lease, _ = db.claim()
    assert db.one(wait, lease, job) == EXACT
    db.finish(lease, job)
    assert web.post(f"/api/jobs/{job}/signals/late").json == {"stored": False}
    web.post("/api/jobs/999999/signals/paid").refuses(404, "not_found")


def test_one_job_is_read_cancelled_retried_and_erased(db, web):
    job = db.dead("boom")
    child = db.enqueue(after=[job])
    assert [a["error"] for a in web.get(f"/api/jobs/{job}/attempts").json] == ["boom"]
    assert [c["id"] for c in web.get(f"/api/jobs/{job}/children").json] == [child]
    assert [p["id"] for p in web.get(f"/api/jobs/{child}/parents").json] == [job]
    for action, changed, state in [
        ("retry", True, "ready"),
        ("cancel", True, "cancelled"),
        ("cancel", False, "cancelled"),
        ("erase", True, "cancelled"),
    ]:
        assert web.post(f"/api/jobs/{job}/{action}").json == {"changed": changed}
        assert db.state(job) == state
    assert "boom" not in web.get(f"/api/jobs/{job}/attempts").body
    web.post("/api/jobs/999999/cancel").refuses(404, "not_found")
    web.get("/api/jobs/x").refuses(400, "invalid", "whole number")
    web.get("/api/no/such/thing").refuses(404, "not_found")
    web.request("DELETE", f"/api/jobs/{job}").refuses(405, "wrong_method")


def test_jobs_come_in_pages_and_a_mistyped_filter_is_refused(db, web):
    jobs = [db.enqueue() for _ in range(3)]
    first = web.get("/api/jobs?state=ready&limit=2").json
    second = web.get(f"/api/jobs?state=ready&before={first['next']}").json
    assert [job["id"] for job in first["jobs"] + second["jobs"]] == jobs[::-1]
    web.get("/api/jobs?stat=ready").refuses(400, "invalid", "stat")
    web.get("/api/jobs?state=done").refuses(400, "invalid", "completed")
    web.get("/api/jobs?since=yesterday").refuses(400, "invalid", "since")


def test_a_bulk_change_needs_a_filter_and_can_count_first(db, web):
    mail, other = db.enqueue(queue="mail"), db.enqueue()
    web.post("/api/bulk/cancel").refuses(400, "invalid", "filter")
    web.post("/api/bulk/cancel", {"filter": {"queu": "mail"}}).refuses(400, "invalid", "queu")
    asked = {"filter": {"queue": "mail"}}
    assert web.post("/api/bulk/cancel", asked | {"dry_run": True}).json["matched"] == 1
    assert db.state(mail) == "ready"
    assert web.post("/api/bulk/cancel", asked).json == {"matched": 1, "changed": 1}
    assert (db.state(mail), db.state(other)) == ("cancelled", "ready")


def test_an_unset_filter_does_not_widen_a_change_to_every_job(db, web):
    mail, other = db.enqueue(queue="mail"), db.enqueue()
    for unset in [
        *({name: None} for name in ("key", "ids", "batch", "state")),
        {"search": ""},
        {"error": "", "queue": None},
        {"unique_key": None, "queue": "mail"},
    ]:
        answer = web.post("/api/bulk/cancel", {"filter": unset})
        answer.refuses(400, "invalid", f"the filter's {next(iter(unset))} is")
    assert db.state(mail) == "ready"
    as_released = {"filter": {"queue": "mail", "kind": None, "search": ""}, "rate": None}
    assert web.post("/api/bulk/cancel", as_released).json["changed"] == 1
    assert db.state(other) == "ready"


def test_a_change_refuses_what_it_would_ignore(db, web):
    job, batch = db.enqueue(), db.one("SELECT pgrondo.create_batch()")
    db.one("SELECT pgrondo.set_schedule('s', '@yearly', 'k')")
    db.one("SELECT pgrondo.subscribe('s', 't', 'k')")
    db.one("SELECT pgrondo.pause('q')")
    every = {"filter": {}}
    for request, body, name in [
        ("POST bulk/cancel?dry_run=true", every, "dry_run"),
        ("POST bulk/cancel?dry-run", every, "dry-run"),
        ("POST bulk/cancel?queue=default", every, "queue"),
        ("POST bulk/cancel?filter[queue]=mail", every, "filter[queue]"),
        ("POST jobs?queue=mail", {"kind": "k"}, "queue"),
        ("POST jobs?queue=default", {"kind": "k", "queue": "mail"}, "queue"),
        ("POST jobs?delay=1h", {"kind": "k"}, "delay"),
        (f"POST jobs/{job}/cancel?only_if[state]=scheduled", None, "only_if"),
        (f"POST jobs/{job}/cancel", {"only_if": {"stat": "scheduled"}}, "stat"),
        (f"POST jobs/{job}/erase?dry_run=1", None, "dry_run"),
        (f"POST jobs/{job}/cancel", {"dry_run": True}, "dry_run"),
        ("POST schedules/s/run", {"queue": "mail"}, "queue"),
        ("POST queues/q/resume", {"key": "a"}, "key"),
        ("POST queues/q/resume?key=a", None, "key"),
        ("POST queues/default/pause?key=a", None, "key"),
        ("POST queues/default/back-off?key=a", {"duration": "1h"}, "key"),
        ("PATCH queues/q?max_running=1", None, "max_running"),
        ("POST schedules/s/pause", {"duration": "1h"}, "duration"),
        ("POST schedules/s/resume", {"dry_run": True}, "dry_run"),
        ("POST schedules/s/run?last_job=0", None, "last_job"),
        ("POST upkeep/hold?duration=1m", None, "duration"),
        ("POST upkeep/release?dry_run=true", None, "dry_run"),
        ("POST publish?any=1", {"topic": "t"}, "any"),
        ("PUT subscriptions/s?queue=mail", {"topic": "t", "kind": "k"}, "queue"),
        ("DELETE subscriptions/s?any=1", None, "any"),
        ("DELETE subscriptions/s", {"topic": "other"}, "topic"),
        (f"POST batches/{batch}/cancel?any=1", None, "any"),
        (f"POST batches/{batch}/cancel", {"dry_run": True}, "dry_run"),
    ]:
        method, path = request.split()
        answer = web.request(method, f"/api/{path}", body)
        assert answer.status == 400 and name in answer.json["error"]["message"], request
    assert db.one("SELECT array_agg(state) FROM pgrondo.jobs") == ["ready"]
    assert db.one("SELECT pgrondo.resume('q')") and db.one("SELECT pgrondo.unsubscribe('s')")


def test_a_route_of_the_first_release_still_takes_what_is_harmless(db, web):
    job = db.enqueue()
    db.one("SELECT pgrondo.set_schedule('s', '@yearly', 'k')")
    for path, body in [
        ("jobs?utm_source=mail&queue=default&delay=", {"kind": "k"}),
        ("jobs?queue=mail&priority=1", {"kind": "k", "queue": "mail", "options": {"priority": 1}}),
        (f"jobs/{job}/signals/paid?key=a&dry_run=true", {"key": "a"}),
        (f"jobs/{job}/cancel?trace=1", {"reason": "a duplicate", "state": "closed"}),
        (f"jobs/{job}/retry", "again"),
        ("schedules/s/run", {"by": "ada"}),
        ("schedules/s/run", '[{"event": "delivered"}]'),
        ("bulk/cancel", {"filter": {"queue": None}, "dry_run": True}),
        ("bulk/cancel?dry_run=true&queue=mail", {"filter": {"queue": "mail"}, "dry_run": True}),
        ("bulk/cancel?dry_run=false", {"filter": {}}),
        ("queues/q/pause?trace=1", None),
        ("queues/q/resume", {"kind": "deploy", "key": None}),
        ("upkeep/release", "done"),
    ]:
        assert web.post(f"/api/{path}", body).status in (200, 201), path


def test_an_operators_change_shows_in_the_very_next_read(db, serve):
    web = serve(refresh="1h")
    db.enqueue(queue="a/b")
    db.one("SELECT pgrondo.set_schedule('nightly', '@daily', 'report')")
    assert web.get("/api/queues").json[0]["paused_at"] is None
    assert web.post("/api/queues/a%2Fb/pause", {"reason": "deploy"}).json == {"changed": True}
    assert web.request("PATCH", "/api/queues/a%2Fb", {"max_running": 3}).status == 200
    [queue] = web.get("/api/queues").json
    assert (queue["pause_reason"], queue["max_running"]) == ("deploy", 3)
    web.request("PATCH", "/api/queues/a%2Fb", {"rate": "fast"}).refuses(400, "invalid", "fast")
    assert web.post("/api/schedules/nightly/pause").json == {"changed": True}
    assert web.get("/api/schedules").json[0]["paused"]
    assert db.state(web.post("/api/schedules/nightly/run").json["id"]) == "ready"
    web.post("/api/upkeep/hold", {"duration": 3600})
    assert "held_until" in web.get("/api/config").body
    web.post("/api/upkeep/release")
    assert "held_until" not in web.get("/api/config").body
    for view in [
        "tally",
        "history",
        "workers",
        "rate-limits",
        "segments",
        "batches",
        "dead-causes",
    ]:
        assert isinstance(web.get(f"/api/{view}").json, list), view


def test_a_change_can_be_bound_to_what_its_caller_saw(db, web):
    # So many that the count has several pieces.
    db.one("SELECT pgrondo.enqueue_many('a', array_fill('{}'::jsonb, '{4100}'), 'big')")
    asked = {"filter": {"queue": "big"}, "to": "other"}
    counted = web.post("/api/bulk/move", asked | {"dry_run": True}).json["counted"]
    late = db.enqueue(queue="big")
    assert web.post("/api/bulk/move", asked | {"counted": counted}).json["changed"] == 4100
    assert db.one("SELECT queue FROM pgrondo.job(%s)", late) == "big"

    db.work(queue="big")
    waiting = {"only_if": {"state": "scheduled"}}
    assert web.post(f"/api/jobs/{late}/retry", waiting).json == {"changed": False}
    seen = {"only_if": {"as_of": web.get(f"/api/jobs/{late}").json["finished_at"]}}
    assert web.post(f"/api/jobs/{late}/retry", seen).json == {"changed": True}
    db.work(queue="big")
    assert web.post(f"/api/jobs/{late}/retry", seen).json == {"changed": False}

    db.one("SELECT pgrondo.set_schedule('s', '@daily', 'report')")
    runs = [web.post("/api/schedules/s/run", {"last_job": 0}).json for _ in range(2)]
    assert [run["outcome"] for run in runs] == ["enqueued", "overtaken"]
    batch = db.one("SELECT pgrondo.create_batch()")
    for changed in (True, False):
        assert web.post(f"/api/batches/{batch}/cancel").json == {"changed": changed}
    for view in ("kinds?last=day", "unknown-kinds", "held-keys", "lost-workers", "worker-jobs"):
        assert web.get(f"/api/{view}").json == [], view
    assert web.get(f"/api/jobs/{late}/details").json["discarded"] is False
