"""The pages as a browser without scripts gets them."""

import html
import re

import psycopg
from served import PAGES, wait_for


def link(page, label):
    found = re.search(rf'<a [^>]*href="([^"]*)"[^>]*>{label}</a>', page.body)
    return html.unescape(found[1])


def confirm(web, path, **fields):
    hidden = re.findall(r'type="hidden" name="(\w+)" value="([^"]*)"', web.get(path).body)
    return lambda: web.submit(path, **{name: html.unescape(it) for name, it in hidden}, **fields)


def test_every_page_of_an_empty_queue_says_what_would_fill_it(web):
    texts = ["No jobs yet"] * 3 + ["No dead jobs", "No worker is", "No schedules", "No batches"]
    for path, words in zip(
        PAGES, [*texts, "No job has run", "No subscriptions", "retention"], strict=True
    ):
        assert words in web.get(path).text


def test_the_overview_counts_every_state_and_puts_the_worst_first(db, web):
    db.dead("boom")
    db.enqueue()
    db.work("failed", error="later", delay="1h")
    running = db.enqueue()
    db.claim()
    for _ in range(2):
        db.enqueue(after=[running])
    for _ in range(3):
        db.enqueue(delay="1h")
    db.one("SELECT pgrondo.enqueue_many('a', array_fill('{}'::jsonb, '{1200}'), 'orphan')")
    page = web.get("/")
    assert dict(re.findall(r'data-count="(\w+)">([\d,]+)', page.body)) == {
        "ready": "1,200",
        "running": "1",
        "scheduled": "3",
        "retrying": "1",
        "blocked": "2",
        "dead": "1",
    }
    assert page.text.index("No worker serves queue orphan") < page.text.index("1 dead job")


def test_the_overview_warns_of_what_doctor_does(db, web):
    db.enqueue(delay="1h")
    db.one("SELECT pgrondo.set_schedule('nightly', '@daily', 'report')")
    page = web.shows("/", "No worker serves queue default. It has 1 live job.")
    assert "No worker does upkeep." in page.text


def test_a_jobs_page_tells_its_whole_story(db, web):
    parent = db.enqueue("fetch")
    job = db.enqueue("resize", after=[parent])
    child = db.enqueue("publish", after=[job])
    assert 'data-reason="parents"' in web.get(f"/jobs/{job}").body
    db.work()
    db.work("failed", error="disk full", delay=0)
    lease, _ = db.claim()
    db.one("""SELECT pgrondo.save_step(%s, %s, 'download', '{"bytes": 512}')""", lease, job)
    progress = '{"fraction": 0.4, "message": "page 2", "checkpoint": {"page": 2}}'
    db.one("SELECT pgrondo.save_progress(%s, %s, %s::jsonb)", lease, job, progress)
    page = web.shows(f"/jobs/{job}", "Attempt 2 started")
    for words in ["Attempt 1 failed", "disk full", "download", '"bytes": 512', "40%", '"page": 2']:
        assert words in page.text
    assert f"fetch #{parent} · completed" in page.text
    assert f"publish #{child} · blocked" in page.text
    db.finish(lease, job, result={"width": 640})
    web.shows(f"/jobs/{job}", '"width": 640')


def test_a_huge_job_makes_a_page_of_ordinary_size(db, web):
    job = db.enqueue(args=f'"{"x" * 5_000_000}"')
    page = web.get(f"/jobs/{job}")
    assert len(page.body) < 200_000
    assert len(web.get(link(page, "Get all of it as JSON")).json["args"]) == 5_000_000
    assert len(web.get("/jobs").body) < 50_000


def test_jobs_are_filtered_searched_and_paged(db, web):
    def ids(page):
        return [int(key) for key in re.findall(r'<tr data-key="(\d+)"', page.body)]

    needle = db.enqueue("mail", '{"to": "Ada%"}', "mail")
    jobs = db.one("SELECT pgrondo.enqueue_many('a', array_fill('{}'::jsonb, '{60}'))")
    first = web.get("/jobs?queue=default&state=&kind=")
    second = web.get(link(first, "Older"))
    assert ids(first) + ids(second) == jobs[::-1]
    assert ids(web.get(web.get("/find?search=ada%25").headers["location"])) == [needle]
    assert web.get("/find?search=%2342").headers["location"] == "/jobs/42"
    assert "No job matches" in web.get("/jobs?until=2001-01-01T00:00").text


def test_a_bad_address_gets_a_page_that_names_the_cause(web):
    for path, status, words in [
        ("/jobs/999999", 404, "no job 999999"),
        ("/jobs/99999999999999999999", 400, "whole number"),
        ("/jobs?state=done", 400, "completed"),
        ("/jobs?search=%00", 400, "NUL"),
        ("/queue?queue=nope", 404, "nope"),
        ("/bulk/burn", 404, "replay"),
        ("/nowhere", 404, "no page"),
    ]:
        page = web.get(path)
        assert (page.status, page.headers.get_content_type()) == (status, "text/html"), path
        assert words in page.text


def test_dead_jobs_are_replayed_and_discarded_by_cause_after_a_count(db, web):
    timeouts = [db.dead(f"timeout after {ms} ms") for ms in (100, 250)]
    other = db.dead("no such user")
    replay = link(web.get("/dead"), "Replay…")
    assert "Replay 2 jobs?" in web.get(replay).text
    assert db.state(timeouts[0]) == "dead"
    assert "Replayed 2 jobs" in confirm(web, replay)().text
    assert [db.state(job) for job in [*timeouts, other]] == ["ready", "ready", "dead"]
    page = confirm(web, link(web.get("/dead"), "Discard all…"))()
    assert "Discarded 1 job." in page.text
    assert "No dead jobs" in page.text


def test_a_bulk_change_leaves_alone_what_came_after_its_count(db, web):
    counted = db.enqueue()
    cancel = confirm(web, "/bulk/cancel?queue=default")
    late = db.enqueue()
    assert "Cancelled 1 job." in cancel().text
    assert (db.state(counted), db.state(late)) == ("cancelled", "ready")
    assert 'name="to"' in web.get("/bulk/move?queue=default").body
    web.shows("/bulk/move?queue=default&to=slow", "Move 1 job?")
    confirm(web, "/bulk/move?queue=default&to=slow")()
    assert db.one("SELECT queue FROM pgrondo.job(%s)", late) == "slow"


def test_a_slow_bulk_change_goes_on_after_its_page_has_answered(db, web):
    job = db.dead("boom")
    replay = confirm(web, "/bulk/replay")
    with psycopg.connect(db.url) as holder:
        holder.execute("LOCK pgrondo.ready IN SHARE MODE")
        assert "A bulk replay is under way" in replay().text
    web.shows("/workers", "A bulk replay is done: 1 job.")
    assert db.state(job) == "ready"


def test_a_queue_is_paused_limited_and_resumed(db, serve):
    web, page = serve(refresh="1h"), "/queue?queue=default"
    db.enqueue()
    db.one("SELECT pgrondo.set_rate_limit('api', '5/s')")
    web.get(page)
    assert "by the dashboard: deploy" in web.submit("/do/pause?queue=default", reason="deploy").text
    web.submit("/do/limits?queue=default", max_running=3, rate="10/s", rate_limits="api")
    web.submit("/do/rate-limit?name=api", rate="7/s")
    limits = "SELECT ARRAY[max_running::text, rate, rate_limits[1]] FROM pgrondo.queues"
    assert db.one(limits) == ["3", "10/s", "api"]
    assert 'value="3"' in web.get(page).body
    assert "shared, 7/s" in web.get(page).text
    refused = web.submit("/do/limits?queue=default", max_running=9, rate="fast")
    assert (refused.status, db.one(limits)) == (400, ["3", "10/s", "api"])
    web.submit("/do/limits?queue=default", max_running="", rate="")
    assert db.one(limits) == [None, None, None]
    assert "is resumed" in web.submit("/do/resume?queue=default").text
    assert "Nothing changed" in web.submit("/do/resume?queue=default").text


def test_a_job_and_a_schedule_are_run_now(db, web):
    job = db.enqueue(delay="1h")
    web.submit(f"/do/retry?id={job}")
    assert db.state(job) == "ready"
    db.one("SELECT pgrondo.set_schedule('nightly', '0 3 * * *', 'report')")
    assert "report #" in web.submit("/do/run-schedule?name=nightly").text
    web.submit("/do/pause-schedule?name=nightly")
    assert "nightly report in default {} 0 3 * * *UTC paused" in web.get("/schedules").text


def test_workers_show_their_children_whatever_else_they_report(db, web):
    child = {"pid": 4242, "state": "busy", "jobs": [7], "memory_bytes": 3 << 20}
    db.beat(host="web-1", queues=["mail"], pools=[{"name": "py", "children": [child, 1]}, "odd"])
    assert "4242 busy #7 3.15 MB" in web.get("/workers").text
    db.beat(host=["odd"], pools={"not": "a list"}, slots="many")
    web.shows("/workers", '["odd"]')


def test_a_batch_shows_its_counts(db, web):
    batch = db.one("""SELECT pgrondo.create_batch('{"name": "import"}')""")
    for _ in range(3):
        db.enqueue(batch=batch)
    db.work()
    web.shows("/batches", f"import #{batch} open 1 of 3")


def test_storage_names_the_session_that_blocks_a_prune(db, web):
    db.one("SELECT pgrondo.configure('retention', '1s')")
    db.enqueue()
    db.work()
    with psycopg.connect(db.url, application_name="nightly report") as reader:
        reader.execute("SELECT count(*) FROM pgrondo.jobs")

        def is_named():
            db.connection.execute("CALL pgrondo.maintain()")
            return f"Process {reader.info.backend_pid} (nightly report)" in web.get("/storage").text

        wait_for(is_named)
        web.shows("/", "A prune is blocked")
    assert "Pruning is held" in web.submit("/do/hold").text
    web.submit("/do/release")
    assert "Pruning is held" not in web.get("/").text
