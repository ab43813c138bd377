"""What the server costs its database, and what it does without it."""

from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import psycopg
from served import PAGES, wait_for


def test_twenty_tabs_send_the_same_statements_as_one(db, proxy, serve):
    paths = [*PAGES, f"/jobs/{db.dead('boom')}", "/queue?queue=default", "/metrics", "/api/queues"]

    def statements_of(tabs):
        proxy.statements.clear()
        web = serve(url=proxy.url, refresh="1h")
        with ThreadPoolExecutor(tabs) as pool:
            visits = pool.map(lambda _: {web.get(path).status for path in paths * 2}, range(tabs))
            assert list(visits) == [{200}] * tabs
        # The rest set a connection up, or check the schema's version.
        return Counter(s for s in proxy.statements if "pgrondo" in s and "version" not in s)

    one = statements_of(1)
    assert len(one) > 10
    assert statements_of(20) == one
    assert not [s for s in proxy.statements if s.upper().startswith(("BEGIN", "START"))]


def test_nothing_is_read_while_nobody_looks(proxy, serve):
    unwatched, watched = serve(url=proxy.url), serve()
    unwatched.get("/queues")
    sent = [s for s in proxy.statements if "version" not in s and "pgrondo" in s]
    # The other server's refreshes show that many periods have gone by.
    for ready in range(1, 6):
        watched.post("/api/jobs", {"kind": "tick"})
        watched.shows("/queues", f"default {ready} 0")
    assert [s for s in proxy.statements if "version" not in s and "pgrondo" in s] == sent


def test_a_page_does_not_wait_for_a_slow_count(db, web):
    db.enqueue()
    with psycopg.connect(db.url) as holder:
        holder.execute("LOCK pgrondo.tally_total")
        page = web.request("GET", "/queues")
        assert (page.status, "Counting jobs" in page.text) == (202, True)
        assert "greet #" in web.get("/jobs").text
    assert "default 1 0" in web.get("/queues").text


def test_a_database_that_is_away_is_told_plainly_and_found_again(proxy, serve):
    proxy.go_away()
    web = serve(url=proxy.url + " password=hunter2")
    for path in PAGES:
        page = web.get(path)
        assert (page.status, "The database is away" in page.text) == (503, True)
        assert "hunter2" not in page.body
    web.post("/api/jobs", {"kind": "a"}).refuses(503, "unavailable")
    assert "\npgrondo_database_up 0" in web.get("/metrics").body
    assert (web.get("/healthz").status, web.get("/readyz").status) == (200, 503)
    proxy.come_back()
    wait_for(lambda: web.get("/readyz").status == 200)
    web.shows("/", "No jobs yet")


def test_a_missing_schema_says_to_migrate(serve):
    web = serve("--schema", "elsewhere")
    assert "pgrondo migrate" in web.get("/").text
    assert web.get("/readyz").status == 503
