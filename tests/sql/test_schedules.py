"""Catching up after an outage, and specs that were written for another cron."""

import json
import subprocess
from datetime import UTC, datetime

import psycopg
import pytest
from kit.programs import binary
from kit.waiting import wait_until


def late_schedules(db, count, late="1 day", **options):
    """Minutely schedules, as an outage of that length leaves them."""
    db.run(
        "SELECT pgrondo.set_schedule('late-' || n, '* * * * *', 'k', '{}', 'late', %s)"
        " FROM generate_series(1, %s) n",
        *(options, count),
    )
    db.run("UPDATE pgrondo.schedule SET next_at = next_at - %s::interval", late)


def jobs_in(db, queue):
    return db.value("SELECT count(*) FROM pgrondo.jobs WHERE queue = %s", queue)


def instants(db, spec, count=12):
    after = datetime(2025, 1, 1, tzinfo=UTC)
    return db.column("SELECT pgrondo.next_instants(%s, 'UTC', %s, %s)", spec, count, after)


@pytest.fixture
def warnings(db):
    heard = []
    db.conn.add_notice_handler(
        lambda notice: heard.append((notice.severity_nonlocalized, notice.message_primary))
    )
    return heard


def test_catching_up_commits_in_bounded_parts_and_misses_no_instant(db):
    late_schedules(db, 100, "30 minutes", missed="all")
    db.call("fire_schedules")
    assert 0 < jobs_in(db, "late") <= 1000
    # Each subtransaction that wrote left its id on a schedule.
    fired = "SELECT count(DISTINCT xmin::text) FROM pgrondo.schedule WHERE last_job IS NOT NULL"
    assert db.value(fired) < 64

    db.run("CALL pgrondo.maintain()")
    gaps = db.column("""
        SELECT DISTINCT extract(epoch FROM at - lag(at) OVER (PARTITION BY name ORDER BY id))::int
        FROM (SELECT id, meta -> 'schedule' AS name, (meta ->> 'scheduled_at')::timestamptz AS at
              FROM pgrondo.jobs) j""")
    assert set(gaps) == {None, 60}
    assert jobs_in(db, "late") >= 3000


def test_catching_up_counts_args_whole_and_not_as_they_are_compressed(db):
    late_schedules(db, 1, missed="all")
    db.run("UPDATE pgrondo.schedule SET args = to_jsonb(repeat('x', 3000000))")
    db.call("fire_schedules")
    assert jobs_in(db, "late") == 5


@pytest.mark.parametrize("missed", ["all", "once"])
def test_a_punctual_schedule_does_not_wait_behind_late_ones(db, missed):
    late_schedules(db, 150, missed=missed)
    db.call("set_schedule", "tick", "@every 1s", "k", {}, "tick")
    for ticks in (1, 2):
        db.run("UPDATE pgrondo.schedule SET next_at = now() WHERE name = 'tick'")
        assert db.call("fire_schedules") == 0
        assert jobs_in(db, "tick") == ticks
        # If the minute turned now, those that have caught up would be punctual too, and come first.
        db.run(
            "DELETE FROM pgrondo.schedule WHERE name <> 'tick' AND next_at > now() - interval '1h'"
        )


def test_schedules_that_catch_up_take_turns_and_are_not_starved(db):
    late_schedules(db, 20, missed="all")
    db.run("UPDATE pgrondo.schedule SET retry_at = now()")
    db.run(
        "SELECT pgrondo.set_schedule('tick-' || n, '@every 1s', 'k') FROM generate_series(1, 60) n"
    )
    for _ in range(2):
        db.run("UPDATE pgrondo.schedule SET next_at = now() WHERE queue = 'default'")
        db.call("fire_schedules")
    unfired = "SELECT name FROM pgrondo.schedules WHERE queue = 'late' AND last_job IS NULL"
    assert db.column(unfired) == []


@pytest.mark.parametrize(
    ("spec", "reading", "meant"),
    [
        ("0 12 * * ? *", "second 0, minute 12, hour *", "0 12 * * *"),
        ("0/15 8 ? * 2-6 *", "month 2-6", "0/15 8 * * mon-fri"),
        ("0 0 12 ? * 2", "1 for Monday", "0 0 12 * * mon"),
        ("0 0 12 ? * 6#3", "1 for Monday", "0 0 12 * * fri#3"),
        ("0 0 */2 * mon", "The nearest", "0 0 * * mon#1,mon#3"),
        ("0 0 */1 * MON", "For that", "0 0 * * mon"),
        ("0 0 1-7 * */7", "For that", "0 0 * * sun#1"),
        ("30 0 0 13 * */1", "For that", "30 0 0 13 * *"),
        ("0 0 */10 * 1-5", "either day field", "0 0 * * 1-5"),
    ],
)
def test_a_spec_that_another_cron_reads_otherwise_warns_whenever_it_is_saved(
    db, warnings, spec, reading, meant
):
    assert [db.call("set_schedule", "s", spec, "k") for _ in range(2)] == [True, False]
    text = db.call("cron_warning", spec)
    assert warnings == [("WARNING", f'in the schedule "s", {text}')] * 2
    assert reading in text and f'"{meant}"' in text
    assert db.call("cron_warning", meant) is None


@pytest.mark.parametrize(
    "spec",
    [
        "30 2 * * mon-fri",
        "0 0 1 * mon",
        "0 0 1-31/2 * mon",
        "0 0 */2 * *",
        "0 0 12 * * ?",
        "0 0 12 ? * mon#2",
        "0 0 12 ? * 0",
        "0 0 12 * * 2",
        "0 12 ? * 2",
        "@daily",
        "@every 1 h",
    ],
)
def test_an_ordinary_spec_gives_no_warning(db, warnings, spec):
    db.call("set_schedule", "s", spec, "k")
    assert warnings == []


def pgrondo(url, *args):
    command = [binary(), "--database-url", url, *args]
    return subprocess.run(command, capture_output=True, text=True, timeout=60)


def test_the_cli_and_a_worker_pass_the_warning_on_and_doctor_lists_the_schedules(db, url, tmp_path):
    advice = 'write "0 12 * * *"'
    assert advice in pgrondo(url, "cron", "add", "added", "0 12 * * ? *", "k").stderr
    declared = "[schedules.declared]\nspec = '0 12 * * ? *'\nkind = 'k'\nqueue = 'other'\n"
    (tmp_path / "pgrondo.toml").write_text(declared)
    command = [binary(), "--database-url", url, "run", "--upkeep-only"]
    log = tmp_path / "log"
    with log.open("w") as stderr, subprocess.Popen(command, cwd=tmp_path, stderr=stderr) as worker:
        try:
            wait_until("the worker warns", lambda: advice in log.read_text())
            wait_until("it is saved", lambda: len(db.rows("TABLE pgrondo.schedules")) == 2)
        finally:
            worker.terminate()

    findings = json.loads(pgrondo(url, "doctor", "--json").stdout)
    (finding,) = (finding for finding in findings if finding["check"] == "specs")
    assert finding["level"] == "warning"
    assert '"added", "declared"' in finding["detail"] and advice in finding["detail"]


def test_a_spec_that_warns_keeps_its_meaning(db):
    assert instants(db, "0 12 * * ? *") == instants(db, "12 * * * *")
    assert instants(db, "0 0 */2 * mon") == instants(db, "0 0 1-31/2 * mon")


def test_the_refusal_of_a_spec_for_aws_gives_our_spelling(db):
    with pytest.raises(psycopg.errors.InvalidParameterValue, match=r'write "0 18 \* \* mon-fri"'):
        db.call("set_schedule", "s", "0 18 ? * MON-FRI *", "k")


def test_a_date_that_never_comes_leaves_the_weekday_beside_it(db):
    assert instants(db, "0 0 31 2 mon") == instants(db, "0 0 * 2 mon")
