"""The package against sdk/contract."""

import dataclasses
import json
from datetime import datetime
from pathlib import Path
from types import NoneType, SimpleNamespace
from typing import Any, get_args, get_origin, get_type_hints

import pgrondo
import psycopg
import pytest
from kit.database import migrated_database
from pgrondo import _drivers
from pgrondo._values import seconds
from pgrondo.testing import enqueued
from psycopg.rows import dict_row

CONTRACT = Path(__file__).parents[2] / "contract"
RECORDS, OPTIONS, DURATIONS = (
    json.loads((CONTRACT / f"{name}.json").read_text())
    for name in ("records", "options", "durations")
)
APP = pgrondo.App(schema="pgrondo")
SHAPES = {
    "job": pgrondo.Job,
    "attempt": pgrondo.Attempt,
    "explanation": pgrondo.Explanation,
    "relative": pgrondo.Parent,
    "batch": pgrondo.Batch,
    "dead_cause": pgrondo.DeadCause,
    "queue": pgrondo.Queue,
    "schedule": pgrondo.Schedule,
    "subscription": pgrondo.Subscription,
}
TYPES = {
    int: "integer",
    float: "number",
    str: "text",
    pgrondo.State: "text",
    list[str]: "texts",
    bool: "boolean",
    datetime: "time",
}


@pytest.fixture(scope="module")
def url():
    with migrated_database() as url:
        with psycopg.connect(url, autocommit=True) as conn:
            for name in ("sample.sql", "newer.sql"):
                conn.execute((CONTRACT / name).read_text())
        yield url


@pytest.fixture
def sample(conn):
    with conn.transaction(force_rollback=True):
        yield SimpleNamespace(
            **conn.cursor(row_factory=dict_row).execute("TABLE sample").fetchone()
        )


def type_of(hint):
    if NoneType in get_args(hint):
        inner = type_of(get_args(hint)[0])
        return inner if inner == "json" else f"{inner}?"
    return "json" if hint is Any or get_origin(hint) is dict else TYPES[hint]


@pytest.mark.parametrize("name", SHAPES)
def test_a_record_has_every_field(name):
    hints = get_type_hints(SHAPES[name])
    assert {field: type_of(hint) for field, hint in hints.items()} == RECORDS[name]["fields"]


def test_records_hold_what_sql_answers(conn, sample):
    for name, records in {
        "job": APP.list_jobs(conn).jobs,
        "attempt": APP.attempts(conn, sample.parent),
        "explanation": [APP.explain(conn, sample.child)],
        "batch": [APP.batch(conn, sample.batch)],
        "dead_cause": APP.dead_causes(conn),
        "queue": APP.queues(conn),
        "schedule": APP.schedules(conn),
        "subscription": APP.subscriptions(conn),
    }.items():
        cursor = conn.cursor(row_factory=dict_row)
        cursor.adapters.register_loader("uuid", psycopg.types.string.TextLoader)
        rows = cursor.execute(RECORDS[name]["query"]).fetchall()
        assert [dataclasses.asdict(record) for record in records] == rows


def test_large_args_are_marked_in_a_page_and_whole_elsewhere(conn, sample):
    (listed,) = APP.list_jobs(conn, kind="report").jobs
    assert (listed.args, listed.abridged) == (None, True)
    for whole in (APP.job(conn, sample.child), *enqueued(APP, conn, kind="report")):
        assert (len(whole.args["large"]), whole.abridged) == (70_000, False)


@pytest.mark.parametrize(
    ("group", "shape", "differing"),
    [
        ("job", pgrondo.Options, {"queue", "tenant"}),
        ("timing", pgrondo.Timing, set()),
        ("queue", pgrondo.QueueSettings, set()),
        ("filter", pgrondo.Filter, {"before", "limit"}),
    ],
)
def test_every_option_and_word_is_declared(group, shape, differing):
    hints = get_type_hints(shape)
    assert hints.keys() ^ OPTIONS[group].keys() == differing
    for name in hints.keys() & OPTIONS["words"].keys():
        words = get_args(hints[name])
        assert list(get_args(words[0]) or words) == OPTIONS["words"][name]


def test_every_option_reaches_sql(conn, sample):
    options = OPTIONS["job"] | {"delay": None}
    stored = APP.job(conn, APP.enqueue(conn, "a", **options)).options
    assert (stored["unique_for"], stored["key_limit"]) == (4.5, 2)
    APP.set_schedule(conn, "a", "@daily", pgrondo.NewJob("a"), **OPTIONS["timing"])
    assert OPTIONS["timing"].items() <= dataclasses.asdict(APP.schedules(conn)[0]).items()
    APP.configure_queue(conn, "a", **OPTIONS["queue"])
    saved = dataclasses.asdict(APP.queues(conn)[0])
    assert {name: saved[name] for name in OPTIONS["queue"]} == OPTIONS["queue"]
    assert APP.list_jobs(conn, **OPTIONS["filter"]).jobs == []


def test_durations_are_read_as_sql_reads_them():
    assert {t: seconds(t) for t in DURATIONS["seconds"]} == pytest.approx(DURATIONS["seconds"])
    for text in DURATIONS["refused"]:
        with pytest.raises(ValueError, match="is not a duration"):
            seconds(text)


def test_words_and_fields_of_a_newer_schema_do_no_harm(conn, sample):
    app = pgrondo.App(schema="newer")
    assert {
        app.job(conn, sample.parent).state,
        app.list_jobs(conn).jobs[0].state,
        app.attempts(conn, sample.parent)[0].outcome,
        app.explain(conn, sample.child).reason,
        app.batch(conn, sample.batch).state,
        app.schedules(conn)[0].missed,
    } == {"novel"}
    with pytest.raises(pgrondo.JobFailed, match="ended novel: refused"):
        app.wait(conn, sample.parent)


def test_the_version_is_checked_at_a_connections_first_call_and_then_each_second(
    url, conn, sample, monkeypatch
):
    clock = SimpleNamespace(now=0.0)
    monkeypatch.setattr(_drivers, "monotonic", lambda: clock.now)
    monkeypatch.setattr(_drivers, "_check_due", {})
    with psycopg.connect(url) as other:
        APP.job(other, sample.parent)
        conn.execute("UPDATE pgrondo.version SET oldest_client = 2")
        for _ in range(2):
            with pytest.raises(psycopg.Error, match="too new") as refusal, conn.transaction():
                APP.enqueue(conn, "a")
            assert refusal.value.sqlstate == "RN002"

    conn.execute("DELETE FROM pgrondo.version; INSERT INTO pgrondo.version VALUES (1, 1)")
    APP.enqueue(conn, "a")
    conn.execute("INSERT INTO pgrondo.version VALUES (2, 2)")
    APP.enqueue(conn, "a")
    clock.now += 1
    with pytest.raises(psycopg.Error, match="too new"), conn.transaction():
        APP.enqueue(conn, "a")
    assert conn.execute("SELECT FROM pgrondo.jobs WHERE kind = 'a'").rowcount == 2
