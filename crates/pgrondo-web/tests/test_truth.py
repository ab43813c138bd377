"""In Chromium: what a page says is so."""

import json
import re
import subprocess
from concurrent.futures import ThreadPoolExecutor

import psycopg
from playwright.sync_api import expect
from served import BINARY, environment, wait_for


def cli(db, *words):
    call = [BINARY, *words, "--database-url", db.url]
    return subprocess.run(call, capture_output=True, text=True, env=environment({})).stdout


def test_counts_that_have_stalled_are_not_called_live(db, web, tab):
    db.enqueue()
    tab.clock.install()
    web.open(tab, "/queues")
    with psycopg.connect(db.url) as holder:
        holder.execute("LOCK pgrondo.rate_limit")
        stalled = "SELECT count(*) FROM pg_stat_activity WHERE %s = ANY (pg_blocking_pids(pid))"
        wait_for(lambda: db.one(stalled, holder.info.backend_pid))
        db.enqueue()
        tab.clock.fast_forward(15_000)
        expect(tab.locator(".pulse")).to_have_text("Delayed")
        expect(tab.get_by_role("alert")).to_contain_text("These figures were read at")
    expect(tab.locator("[data-label=ready]")).to_have_text("2")
    expect(tab.locator(".pulse")).to_have_text("Live")


def test_a_job_that_ends_while_its_page_is_read_is_shown_as_one_thing(db, serve):
    web = serve(refresh="1h")
    db.enqueue()
    lease, job = db.claim()
    with ThreadPoolExecutor() as threads, psycopg.connect(db.url) as holder:
        # The feed is read after the job itself.
        holder.execute("LOCK pgrondo.feed_entry")
        page = threads.submit(web.get, f"/jobs/{job}")
        stalled = "SELECT count(*) FROM pg_stat_activity WHERE %s = ANY (pg_blocking_pids(pid))"
        wait_for(lambda: db.one(stalled, holder.info.backend_pid))
        db.finish(lease, job)
    assert f"greet #{job} completed" in page.result().text
    assert "It ended completed" in page.result().text


def test_a_time_of_nearly_two_hours_keeps_its_minutes(db, web):
    job = db.enqueue(delay="1h58m")
    assert re.search(r"due ?in 1h 5\dm", web.get(f"/jobs/{job}").text)


def test_a_queue_of_pgmq_is_not_said_to_lack_a_worker(db, web, tab):
    cli(db, "migrate", "--pgmq")
    db.one("SELECT pgmq.create('orders')")
    db.one("SELECT pgmq.send('orders', '{}')"), db.enqueue(queue="mail")
    web.shows("/", "No worker serves queue mail")
    web.open(tab, "/")
    expect(tab.locator("tr[data-key=orders]")).to_contain_text("pgmq")
    assert "orders" not in tab.inner_text("[data-key=concerns]")
    assert 'pgrondo_queue_read_by_clients{queue="orders"} 1' in web.get("/metrics").body


def test_with_no_worker_the_backlog_is_drawn_from_when_it_came(db, web, tab):
    db.enqueue()
    db.connection.execute("CALL pgrondo.maintain()")
    db.one("SELECT pgrondo.enqueue_many('a', array_fill('{}'::jsonb, '{200}'), 'new')")
    db.connection.execute("""UPDATE pgrondo.job_1 SET enqueued_at = now() - interval '20 minutes'
                             WHERE queue = 'new'""")
    db.one("SELECT pgrondo.set_schedule('s', '@hourly', 'a')")
    db.connection.execute("UPDATE pgrondo.schedule SET next_at = now() + interval '115 minutes'")
    web.open(tab, "/?range=hour")
    expect(tab.locator(".backlog figcaption strong")).to_have_text("201")
    points = tab.locator(".backlog .plot").get_attribute("data-points").split(";")
    levels = [point.split("|")[1].split()[0] for point in points]
    assert (levels[0], levels[30], levels[50]) == ("0", "0", "200")
    web.open(tab, "/schedules")
    expect(tab.locator("tbody time")).to_contain_text("in 1h 5")


def test_an_unknown_kind_alerts_everywhere_and_no_alert_is_hidden(db, web, tab):
    db.beat(queues=["default"], kinds=["greet"], upkeep=True)
    db.enqueue("greeet")
    db.work("unknown_kind", delay="1h")
    for _ in range(10):
        db.dead("boom")
    db.connection.execute("CALL pgrondo.maintain()")
    for queue in range(7):
        db.enqueue(queue=f"q{queue}")
    assert 'knows the kind "greeet"' in cli(db, "doctor")
    assert 'pgrondo_queue_unknown_kind_jobs{queue="default"} 1' in web.get("/metrics").body
    web.open(tab, "/")
    expect(tab.get_by_text("No worker knows the kind greeet")).to_be_visible()
    tab.get_by_text("And 4 more").click()
    expect(tab.locator(".concerns li:visible")).to_have_count(10)
    # None of those that failed is retrying.
    tab.get_by_role("link", name="See errors").click()
    expect(tab.locator("tbody tr")).to_have_count(10)


def test_a_silent_worker_is_late_and_then_lost_with_what_was_rescued(db, web, tab):
    def fall_silent(seconds):
        sql = "UPDATE pgrondo.worker SET beat_at = now() - make_interval(secs => %s)"
        db.connection.execute(sql, [seconds])

    job = db.enqueue("resize")
    db.claim()
    db.beat(host="web-1", beats_every=300)
    web.open(tab, "/workers")
    expect(tab.locator("main .badge")).to_have_text("alive")
    expect(tab.get_by_role("link", name=f"resize #{job}")).to_be_visible()
    fall_silent(700)
    expect(tab.locator("main .badge")).to_have_text("late")
    db.beat(host="web-1", lease="1ms")

    def is_rescued():
        db.connection.execute("CALL pgrondo.maintain()")
        return db.state(job) != "running"

    wait_for(is_rescued)
    assert "web-1" in cli(db, "workers", "lost")
    expect(tab.locator("[data-key=lost] .badge")).to_have_text("lost")
    tab.get_by_role("link", name="1 job rescued").click()
    expect(tab.locator("tbody th a")).to_have_text(f"resize #{job}")


def test_a_real_worker_s_kinds_are_compared_on_a_page_and_by_a_command(db, web, tab):
    for _ in range(3):
        db.enqueue("steady", '"ok"')
        last = db.enqueue("broken", '"no"', max_attempts=1)
    flags = ["--database-url", db.url, "--concurrency", "1", "--exec", "--", "grep", "ok"]
    with subprocess.Popen([BINARY, "run", *flags], env=environment({})) as worker:
        try:
            wait_for(lambda: db.state(last) == "dead")
        finally:
            worker.terminate()
    db.connection.execute("""INSERT INTO pgrondo.kind_delta
        VALUES (now() - interval '90 minutes', 'broken', '{0, 260, 516}', '{9, 9, 9}')""")

    kinds = json.loads(cli(db, "kinds", "list", "--json"))
    counts = [(kind["kind"], kind["attempts"], kind["failed"]) for kind in kinds]
    assert counts == [("broken", 3, 3), ("steady", 3, 0)]
    assert 0 < kinds[1]["run_p50"] <= kinds[1]["run_p99"]
    assert "3, 100.0% (+100.0 points)" in cli(db, "kinds", "list")
    web.open(tab, "/kinds")
    worst = tab.locator("tbody tr").first
    expect(worst.locator("[data-label=Failed]")).to_contain_text("100% ↑up from 0%")
    expect(worst.locator("[data-label='Run p95'] .change.critical")).to_be_visible()
    tab.get_by_role("link", name="24 hours").click()
    expect(worst).to_contain_text("12 attempts")
    tab.get_by_role("link", name="3 failures").click()
    expect(tab.locator("tbody .badge")).to_have_text(["dead"] * 3)


def test_feeds_children_held_keys_and_subscriptions_are_shown(db, web, tab):
    db.enqueue(meta={"trace": "t-1"})
    lease, job = db.claim()
    db.one("""SELECT pgrondo.call_jobs(%s, %s, 'c', '[{"kind": "page"}]')""", lease, job)
    web.open(tab, f"/jobs/{job}")
    expect(tab.locator("[data-key=called] tr")).to_contain_text("page #")
    append = """SELECT count(*) FROM pgrondo.append_feed(
                    ARRAY[%s::int8], ARRAY[%s::int8], ARRAY[%s], ARRAY[%s::jsonb])"""
    db.one(append, lease, job, "log", '{"level": "warn", "message": "<b>slow</b>"}')
    db.one(append, lease, job, "emit", '{"page": 1}')
    expect(tab.locator(".feed bdi")).to_have_text(["<b>slow</b>", '{"page": 1}'])
    assert 'meta        {"trace":"t-1"}' in cli(db, "jobs", "show", str(job))

    for _ in range(3):
        db.enqueue(queue="sync", key="acme", key_limit=1)
    db.claim("sync")
    web.open(tab, "/queue?queue=sync")
    expect(tab.locator("[data-key=held] tbody")).to_contain_text("acme sync at its limit of 1 2")
    assert "acme" in cli(db, "queues", "keys")
    db.one("SELECT pgrondo.subscribe('receipt', 'order.*', 'send')")
    web.open(tab, "/subscriptions")
    expect(tab.locator("tbody")).to_contain_text("receipt order.* send")
