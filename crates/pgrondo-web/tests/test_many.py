"""One server over several databases, whose ids collide."""

import html
import re
import subprocess

import psycopg
import pytest
from kit.database import scratch_database, shared_server_url
from playwright.sync_api import expect
from psycopg.conninfo import make_conninfo
from served import BINARY, PAGES, TOKEN, Queue, Server, wait_for

AWAY = "host=/nonexistent user=nobody password=hunter2"


@pytest.fixture
def eu(db):
    """Job 1 is dead, and 2 is ready."""
    db.dead("boom 1", "of_eu", "mail")
    db.enqueue("of_eu", "[12345678901234567890123]", "mail")
    return db


@pytest.fixture
def us(template):
    """Jobs 1 and 2 are dead, and 3 to 5 are ready."""
    with (
        scratch_database(shared_server_url(), template) as url,
        psycopg.connect(url, autocommit=True) as connection,
    ):
        db = Queue(connection, url)
        db.dead("boom 2", "of_eu", "mail")
        db.dead("bang", "of_us", "mail")
        for _ in range(3):
            db.enqueue("of_us", queue="mail")
        yield db


@pytest.fixture
def serve_many():
    started = []

    def start(*flags, environment=None, **databases):
        named = [f"--database={name}={url}" for name, url in databases.items()]
        started.append(Server([*named, "--refresh", "100ms", *flags], environment or {}))
        return started[-1]

    yield start
    assert [server.stop() for server in started] == [0] * len(started)


def by_name(answer, field="result"):
    return {one["database"]: one[field] for one in answer.json["databases"]}


def counts(page):
    return {state: int(n) for state, n in re.findall(r'data-count="(\w+)">(\d+)', page.body)}


def dead(db):
    return db.one("SELECT count(*) FROM pgrondo.jobs WHERE state = 'dead'")


def test_the_api_gives_totals_and_then_each_database(eu, us, serve_many):
    web = serve_many(eu=eu.url, us=us.url)
    queues = web.get("/api/queues")
    assert (queues.status, list(queues.json)) == (200, ["total", "missing", "databases"])
    [total] = queues.json["total"]
    assert (total["queue"], total["ready"], total["dead"]) == ("mail", 4, 3)
    assert {name: rows[0]["ready"] for name, rows in by_name(queues).items()} == {"eu": 1, "us": 3}
    causes = web.get("/api/dead-causes").json["total"]
    assert [(one["kind"], one["jobs"]) for one in causes] == [("of_eu", 2), ("of_us", 1)]
    jobs = by_name(web.get("/api/jobs?state=ready"))
    assert jobs["eu"]["jobs"][0]["args"] == [12345678901234567890123]
    assert web.get("/db/us/api/queues").json[0]["ready"] == 3
    web.get("/api/jobs?stat=ready").refuses(400, "invalid", "unknown parameter")
    web.get("/api/nothing").refuses(404, "not_found")


def test_an_id_reaches_only_its_own_database(eu, us, serve_many):
    web = serve_many(eu=eu.url, us=us.url)
    assert web.get("/api/jobs/eu:2").json["state"] == "ready"
    assert web.get("/api/jobs/us%3A2").json["state"] == "dead"
    assert "event: end" in web.get("/api/jobs/us:2/feed").body
    web.post("/api/jobs/2/cancel").refuses(400, "invalid", "needs its database")
    web.post("/api/jobs/asia:2/cancel").refuses(400, "invalid", "no database named asia")
    web.get("/db/asia/api/queues").refuses(404, "not_found", "asia")
    web.post("/api/bulk/replay", {"filter": {"ids": [1]}}).refuses(400, "invalid", "one database")
    web.get("/api/jobs?before=2").refuses(400, "invalid", "one database")
    web.post("/api/jobs", {"kind": "k"}).refuses(400, "invalid", "one database")
    assert web.post("/api/jobs/us:1/retry").json == {"changed": True}
    assert (eu.state(1), us.state(1), eu.state(2)) == ("dead", "ready", "ready")
    job = web.post("/db/us/api/jobs", {"kind": "k"}).json["id"]
    assert (us.state(job), eu.one("SELECT count(*) FROM pgrondo.jobs")) == ("ready", 2)

    assert web.get("/jobs/us:2").headers["location"] == "/db/us/jobs/2"
    assert web.get("/db/eu/find?search=us:2").headers["location"] == "/jobs/us:2"
    for path in ["/jobs/2", "/jobs?batch=1", "/bulk/cancel?ids=2"]:
        assert (page := web.get(path)).status == 400 and "database" in page.text


def test_a_change_reports_each_and_touches_only_what_was_counted(eu, us, serve_many):
    web = serve_many(asia=AWAY, eu=eu.url, us=us.url)
    paused = web.post("/api/queues/mail/pause")
    assert (paused.status, paused.json["missing"]) == (207, ["asia"])
    assert by_name(paused) == {"asia": None, "eu": {"changed": True}, "us": {"changed": True}}
    assert by_name(paused, "error")["asia"]["code"] == "unavailable"
    assert web.post("/api/queues/mail/pause", {"rason": "x"}).status == 400

    total = web.post("/api/bulk/replay", {"filter": {}, "dry_run": True}).json["total"]
    assert (total["matched"], list(total["counted"])) == (3, ["eu", "us"])
    us.dead("later", queue="other")
    del total["counted"]["eu"]
    replayed = web.post("/api/bulk/replay", {"filter": {}, "counted": total["counted"]})
    assert replayed.json["total"] == {"matched": 2, "changed": 2}
    assert "not counted" in by_name(replayed, "error")["eu"]["message"]
    assert (dead(eu), dead(us)) == (1, 1)

    page = web.shows("/bulk/replay", "Replay 2 jobs?")
    assert "The database asia is away" in page.text
    fields = re.findall(r'type="hidden" name="([^"]+\.us)" value="([^"]*)"', page.body)
    us.dead("later still", queue="third")
    done = web.submit("/bulk/replay", **{name: html.unescape(value) for name, value in fields})
    for words in ["asia Could not connect", "eu Nothing changed", "us Replayed 1 job."]:
        assert words in done.text
    assert (dead(eu), dead(us)) == (1, 1)


def test_a_total_has_the_dependents_and_the_jobs_that_were_skipped(eu, us, serve_many):
    for db in (eu, us):
        db.enqueue("child", after=[db.enqueue("parent", unique_key="u")])
    web = serve_many(eu=eu.url, us=us.url)
    asked = {"filter": {"kind": "parent"}}
    total = web.post("/api/bulk/cancel", asked | {"dry_run": True}).json["total"]
    assert total["dependents"] == 2 and "skipped_unique" not in total
    total = web.post("/api/bulk/move", asked | {"to": "slow"}).json["total"]
    assert (total["changed"], total["skipped_unique"]) == (0, 2)


def test_every_page_names_one_that_is_missing_and_shows_the_others(eu, us, serve_many):
    us.connection.execute("INSERT INTO pgrondo.version VALUES (999, 999)")
    web = serve_many("--prefix", "/ops", asia=AWAY, eu=eu.url, us=us.url)
    for path in [*PAGES, "/queue?queue=mail"]:
        page = web.shows(f"/ops{path}", "1 of 3 databases, without asia, us")
        assert "asia is away" in page.text and "us is not ready for pgrondo" in page.text
        assert "hunter2" not in page.body and web.get(f"/ops/db/eu{path}").status == 200
        assert all(link.startswith("/ops/") for link in re.findall(r'href="(/[^"]*)', page.body))
    overview = web.shows("/ops/", "1 of 3 databases")
    assert counts(overview)["ready"] == 1 and "asia away No figures" in overview.text
    assert web.get("/readyz").status == 200

    us.connection.execute("DELETE FROM pgrondo.version WHERE version = 999")
    assert counts(web.shows("/ops/", "2 of 3 databases"))["ready"] == 4
    for path in ["/ops/api/databases", "/ops/db/asia/", "/ops/metrics"]:
        assert "hunter2" not in web.get(path).body


def test_with_no_answer_there_is_no_total(serve_many):
    web = serve_many(asia=AWAY, moon=AWAY.replace("nobody", "other"))
    assert counts(web.shows("/", "0 of 2 databases")) == {}
    queues = web.get("/api/queues")
    assert (queues.status, queues.json["total"], web.get("/readyz").status) == (503, None, 503)


def test_one_that_is_slow_holds_up_no_other(eu, us, serve_many):
    web = serve_many("--patience", "500ms", eu=eu.url, us=us.url)
    with us.connection.transaction():
        us.connection.execute("LOCK pgrondo.ready")
        queues = wait_for(lambda: (it := web.get("/api/queues")).json["missing"] == ["us"] and it)
        assert queues.json["total"][0]["ready"] == 1
        assert by_name(queues, "error")["us"]["code"] in ("slow", "unavailable")
        assert counts(web.shows("/", "1 of 2 databases, without us"))["ready"] == 1
        metrics = web.shows("/metrics", 'pgrondo_database_up{database="eu"} 1').body
        assert 'pgrondo_database_up{database="us"} 0' in metrics
    wait_for(lambda: counts(web.get("/")).get("ready") == 4)


def test_metrics_carry_the_database_and_one_that_is_away_has_no_zeros(eu, us, serve_many):
    body = serve_many(asia=AWAY, eu=eu.url, us=us.url).get("/metrics").body
    lines = [line for line in body.splitlines() if not line.startswith("#")]
    series = {name: float(value) for name, value in (line.rsplit(" ", 1) for line in lines)}
    ready = 'pgrondo_queue_jobs{{database="{}",queue="mail",state="ready"}}'
    assert (series[ready.format("eu")], series[ready.format("us")]) == (1, 3)
    assert series['pgrondo_queue_enqueued_total{database="us",queue="mail"}'] == 5
    assert all('{database="' in name for name in series)
    of_asia = {name: value for name, value in series.items() if "asia" in name}
    assert of_asia == {'pgrondo_database_up{database="asia"}': 0}
    assert body.count("# TYPE pgrondo_queue_jobs ") == 1


def test_two_names_for_one_installation_are_counted_once(eu, serve_many):
    web = serve_many(eu=eu.url, twin=make_conninfo(eu.url, application_name="twin"))
    queues = web.get("/api/queues")
    [error] = filter(None, by_name(queues, "error").values())
    assert (error["code"], queues.json["total"][0]["ready"]) == ("duplicate", 1)
    web.shows("/", "eu and twin are one installation")

    flags = [f"--database=eu={AWAY}", f"--database=us={AWAY}"]
    refused = subprocess.run([BINARY, "serve", *flags], capture_output=True, text=True)
    assert refused.returncode == 2 and "one installation" in refused.stderr


def test_the_guards_stand_before_all_and_before_each(eu, serve_many):
    web = serve_many("--read-only", environment={"PGRONDO_TOKEN": TOKEN}, eu=eu.url, asia=AWAY)
    bearer = {"Authorization": f"Bearer {TOKEN}"}
    for base in ["", "/db/eu"]:
        for path in ["/", "/workers", "/api/queues", "/api/jobs/eu:1", "/metrics"]:
            assert (page := web.get(base + path)).status == 401 and "asia" not in page.body
            assert web.get(base + path, Host="example.invalid", **bearer).status == 403
        for path in ["/api/queues/mail/pause", "/do/pause?queue=mail", "/bulk/cancel"]:
            assert web.post(base + path, **bearer).status == 403
    cookie = web.post("/db/eu/sign-in", f"token={TOKEN}").headers["set-cookie"]
    assert "Path=/;" in cookie


def test_an_operator_goes_from_the_totals_to_one_job_and_acts_on_all(eu, us, serve_many, tab):
    web = serve_many(asia=AWAY, eu=eu.url, us=us.url)
    web.open(tab, "/")
    expect(tab.locator("[data-count=ready]")).to_have_text("4")
    expect(tab.locator("tr[data-key=asia]")).to_have_text("asia away No figures")
    eu.enqueue(queue="mail")
    expect(tab.locator("tr[data-key=eu] [data-label=ready]")).to_have_text("2")

    tab.locator("[data-key=queues]").get_by_role("link", name="mail").click()
    tab.get_by_role("button", name="Pause in all").click()
    expect(tab.locator("li[data-key=us]")).to_contain_text("The queue is paused")
    expect(tab.locator("li[data-key=asia]")).to_contain_text("Could not connect")

    # One database's button, on a page of them all, leads back to that page.
    tab.get_by_role("link", name="Queues", exact=True).click()
    tab.get_by_role("region", name="us", exact=True).get_by_role("button", name="Resume").click()
    expect(tab.get_by_text("The queue is resumed")).to_be_visible()
    expect(tab).to_have_url(f"{web.url}queues")
    paused = "SELECT paused_at IS NOT NULL FROM pgrondo.queues"
    assert (eu.one(paused), us.one(paused)) == (True, False)

    tab.get_by_role("link", name="Jobs", exact=True).click()
    tab.get_by_role("link", name="us:2").click()
    expect(tab.locator("h1")).to_have_text("of_us #2 dead")
    tab.locator(".databases summary").click()
    tab.locator(".databases").get_by_role("link", name="eu").click()
    expect(tab).to_have_url(f"{web.url}db/eu/jobs")

    tab.set_viewport_size({"width": 375, "height": 700})
    for path in ["/", "/jobs", "/dead"]:
        web.open(tab, path)
        assert tab.evaluate("document.documentElement.scrollWidth") <= 375, path
