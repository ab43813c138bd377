import re
import subprocess
from pathlib import Path
from urllib.request import urlopen

from kit.log import Log
from served import BINARY, wait_for

ROOT = Path(__file__).parents[3]


def scrape(web):
    lines = [line for line in web.get("/metrics").body.splitlines() if not line.startswith("#")]
    return {name: float(value) for name, value in (line.rsplit(" ", 1) for line in lines)}


def test_metrics_agree_with_the_queue(db, web):
    db.dead("boom")
    for _ in range(3):
        db.enqueue()
    db.work()
    db.beat(queues=["default"])
    db.connection.execute("CALL pgrondo.maintain()")
    db.one("""SELECT pgrondo.pause('odd "name"')""")
    metrics = scrape(web)
    assert (
        metrics.items()
        >= {
            "pgrondo_database_up": 1,
            'pgrondo_queue_jobs{queue="default",state="ready"}': 2,
            'pgrondo_queue_jobs{queue="default",state="dead"}': 1,
            'pgrondo_queue_startable{queue="default"}': 2,
            'pgrondo_queue_startable{queue="odd \\"name\\""}': 0,
            'pgrondo_queue_enqueued_total{queue="default"}': 4,
            'pgrondo_queue_ended_total{queue="default",outcome="completed"}': 1,
            'pgrondo_queue_failures_total{queue="default"}': 1,
            'pgrondo_queue_rescues_total{queue="default"}': 0,
            'pgrondo_queue_workers{queue="default"}': 1,
            'pgrondo_queue_paused{queue="odd \\"name\\""}': 1,
            'pgrondo_prunes_total{outcome="blocked"}': 0,
        }.items()
    )
    assert metrics['pgrondo_queue_oldest_ready_seconds{queue="default"}'] > 0
    assert metrics['pgrondo_queue_mean_wait_seconds{queue="default"}'] > 0


def test_no_counter_falls_when_jobs_are_run_again(db, web):
    jobs = [db.dead("boom"), db.enqueue()]
    db.work()
    before = scrape(web)
    for job in jobs:
        assert db.one("SELECT pgrondo.retry(%s)", job)
    ready = 'pgrondo_queue_jobs{queue="default",state="ready"}'
    after = wait_for(lambda: (metrics := scrape(web))[ready] == 2 and metrics)
    assert [name for name in before if "_total" in name and after[name] < before[name]] == []
    db.work()
    completed = 'pgrondo_queue_ended_total{queue="default",outcome="completed"}'
    wait_for(lambda: scrape(web)[completed] == 2)


def test_queues_beyond_the_limit_share_one_label(db, web):
    db.one("SELECT count(pgrondo.enqueue('a', '{}', 'q' || n)) FROM generate_series(1, 230) n")
    ready = {name: jobs for name, jobs in scrape(web).items() if 'state="ready"' in name}
    assert len(ready) == 201
    assert ready['pgrondo_queue_jobs{queue="(other)",state="ready"}'] == 30


def test_a_paused_queue_beyond_the_limit_is_not_counted_as_waiting(db, web):
    db.one("SELECT count(pgrondo.enqueue('a', '{}', 'q' || n)) FROM generate_series(1, 203) n")
    db.one("SELECT count(pgrondo.pause('q' || n)) FROM generate_series(1, 203) n")
    wait_for(
        lambda: db.one("SELECT max(oldest_ready_at) < now() - interval '1s' FROM pgrondo.queues")
    )
    waits = {name: wait for name, wait in scrape(web).items() if "oldest_ready" in name}
    assert waits.pop('pgrondo_queue_oldest_ready_seconds{queue="(other)"}') == 0
    assert min(waits.values()) > 0


def test_the_alert_rules_pass_their_own_tests():
    rules = ROOT / "monitoring"
    subprocess.run(
        ["promtool", "check", "rules", "--lint-fatal", "alerts.yml"], cwd=rules, check=True
    )
    subprocess.run(["promtool", "test", "rules", "alerts_test.yml"], cwd=rules, check=True)


def test_the_manual_lists_every_metric_and_the_rules_use_no_other(db, web, tmp_path):
    db.enqueue()
    log = tmp_path / "log"
    flags = ["--database-url", db.url, "--metrics", "127.0.0.1:0", "--exec", "--", "true"]
    with log.open("w") as out, subprocess.Popen([BINARY, "run", *flags], stderr=out) as supervisor:
        try:
            address = re.search(r"http://\S+", Log(log, supervisor).says("/metrics\n"))[0]
            wait_for(lambda: "mean_wait" in web.get("/metrics").body)
            text = web.get("/metrics").body + urlopen(address).read().decode()
        finally:
            supervisor.terminate()
    types = re.findall(r"# TYPE (\w+) (\w+)", text)
    exported = {name + "_total" * (kind == "counter") for name, kind in types}
    manual = (ROOT / "docs/reference/telemetry.md").read_text()
    assert set(re.findall(r"`(pgrondo_\w+)", manual)) == exported
    assert set(re.findall(r"pgrondo_\w+", (ROOT / "monitoring/alerts.yml").read_text())) <= exported
