"""The contract says what the SQL does."""

import json
from pathlib import Path

import psycopg
import pytest
from kit.database import migrated_database
from psycopg.types.json import Jsonb

HERE = Path(__file__).parent
RECORDS, OPTIONS, DURATIONS = (
    json.loads((HERE / f"{name}.json").read_text()) for name in ("records", "options", "durations")
)
TYPES = {
    "int4": "integer",
    "int8": "integer",
    "float8": "number",
    "text": "text",
    "uuid": "text",
    "text[]": "texts",
    "bool": "boolean",
    "timestamptz": "time",
    "jsonb": "json",
}
CALLS = {
    "job": "SELECT pgrondo.enqueue('a', options => %s)",
    "timing": "SELECT pgrondo.set_schedule('a', '@daily', 'a', options => %s)",
    "queue": "SELECT pgrondo.configure_queue('a', %s)",
    "filter": "SELECT pgrondo.list_jobs(%s)",
}


@pytest.fixture(scope="module")
def conn():
    with migrated_database() as url, psycopg.connect(url, autocommit=True) as conn:
        conn.execute((HERE / "sample.sql").read_text())
        yield conn


def call(conn, group, options):
    with conn.transaction(force_rollback=True):
        conn.execute(CALLS[group], [Jsonb(options)])


def choices(conn, group, options):
    """What SQL offers in place of a name or a word that it does not know."""
    with pytest.raises(psycopg.errors.InvalidParameterValue) as refusal:
        call(conn, group, options)
    hint = refusal.value.diag.message_hint
    return set(hint.removeprefix("Choose from: ").removesuffix(".").split(", "))


@pytest.mark.parametrize("name", RECORDS)
def test_a_record_has_the_columns_of_its_query(conn, name):
    fields, found = RECORDS[name]["fields"], conn.execute(RECORDS[name]["query"])
    columns = {column.name: TYPES[column.type_display] for column in found.description}
    assert columns == {field: type.removesuffix("?") for field, type in fields.items()}
    rows = found.fetchall()
    assert rows, "the sample has none"
    nulls = {f for row in rows for f, value in zip(columns, row, strict=True) if value is None}
    assert [f for f in nulls if not fields[f].endswith(("?", "json"))] == []


@pytest.mark.parametrize("group", CALLS)
def test_sql_takes_these_options_and_no_others(conn, group):
    options = OPTIONS[group]
    # A schedule's timing travels among the options of its job.
    beside = OPTIONS["job"].keys() if group == "timing" else set()
    assert choices(conn, group, {"?": 1}) == options.keys() | beside
    for rival in ("delay", "run_at"):
        call(conn, group, {name: value for name, value in options.items() if name != rival})
    for name in options.keys() & OPTIONS["words"].keys():
        assert choices(conn, group, {name: "?"}) == set(OPTIONS["words"][name])


def test_sql_reads_these_durations(conn):
    for text, seconds in DURATIONS["seconds"].items():
        job = conn.execute(CALLS["job"], [Jsonb({"backoff": text})]).fetchone()[0]
        (stored,) = conn.execute("SELECT options FROM pgrondo.job(%s)", [job]).fetchone()
        assert stored["backoff"] == seconds, text
    for text in DURATIONS["refused"]:
        with pytest.raises(psycopg.errors.InvalidParameterValue, match="must be a duration"):
            call(conn, "job", {"backoff": text})


@pytest.mark.parametrize("copy", ["python/src/pgrondo/_requests.json", "node/src/requests.json"])
def test_each_package_has_the_same_requests(copy):
    original = (HERE / "requests.json").read_text()
    assert (HERE.parent / copy).read_text() == original, f"copy requests.json to sdk/{copy}"
