"""An application's own objects in the queue's schema are neither opened to others nor replaced."""

import functools
import json
import re
import subprocess
import uuid

import psycopg
import pytest
from engine import Session
from kit.database import scratch_database
from kit.programs import binary


@functools.cache
def migration():
    return subprocess.check_output([binary(), "migrate", "--sql"], text=True)


@pytest.fixture
def role(db):
    name = f"web_{uuid.uuid4().hex}"
    db.run(f"CREATE ROLE {name}")
    yield name
    db.run(f"DROP OWNED BY {name}; DROP ROLE {name}")


@pytest.fixture
def app(server_url):
    with scratch_database(server_url) as url:
        session = Session(url)
        session.run("CREATE SCHEMA pgrondo")
        yield session


def test_a_grant_opens_no_table_that_is_named_like_one_of_our_functions(db, role):
    names = db.column(
        "SELECT DISTINCT proname FROM pg_proc WHERE pronamespace = 'pgrondo'::regnamespace"
        " AND prosecdef AND to_regclass(format('pgrondo.%I', proname)) IS NULL"
    )
    assert "results" in names
    for name in names:
        db.run(f'CREATE TABLE pgrondo."{name}" ()')
    for access in ("worker", "operator"):
        db.call("grant_access", role, access)
    may_read = "SELECT has_table_privilege(%s, %s, 'SELECT')"
    assert [name for name in names if db.value(may_read, role, f'pgrondo."{name}"')] == []
    assert db.value(may_read, role, "pgrondo.jobs")


def open_as_version_1_did(db, role):
    db.call("grant_access", role, "producer")
    for name in ("results", "steps", "orders"):
        db.run(f"CREATE TABLE pgrondo.{name} ()")
    db.run(f"GRANT SELECT ON pgrondo.results, pgrondo.orders TO {role}")
    return f"REVOKE SELECT ON pgrondo.results FROM {role};"


def test_doctor_finds_what_an_earlier_grant_opened_and_its_fix_closes_it(db, url, role):
    def findings():
        command = [binary(), "--database-url", url, "doctor", "--json"]
        report = json.loads(subprocess.run(command, capture_output=True).stdout)
        return [finding for finding in report if finding["check"] == "grants"]

    revoke = open_as_version_1_did(db, role)
    (finding,) = findings()
    assert finding["level"] == "warning" and finding["fix"].endswith(revoke.rstrip(";"))
    db.run(revoke)
    assert [finding["level"] for finding in findings()] == ["ok"]


FUNCTION = "FUNCTION pgrondo.{} LANGUAGE sql AS 'SELECT NULL::{}'"
CLASHES = {
    "function pgrondo.wake(text)": FUNCTION.format("wake(queue text) RETURNS void", "int"),
    "function pgrondo.cancel(bigint)": FUNCTION.format("cancel(id bigint) RETURNS int", "int"),
    "function pgrondo.retry(bigint)": FUNCTION.format("retry(x bigint) RETURNS boolean", "bool"),
    "function pgrondo.maintain()": FUNCTION.format("maintain() RETURNS int", "int"),
    "view pgrondo.config": "VIEW pgrondo.config AS SELECT 'a' AS name",
    "view pgrondo.history": "VIEW pgrondo.history AS SELECT 1 AS mine",
    "table pgrondo.jobs": "TABLE pgrondo.jobs ()",
}


@pytest.mark.parametrize("clash", CLASHES)
def test_an_install_names_the_object_that_is_in_its_way_and_changes_nothing(app, clash):
    app.run(f"CREATE {CLASHES[clash]}")
    with pytest.raises(psycopg.errors.DuplicateObject, match=re.escape(f"name of {clash}, so")):
        app.run(migration())
    assert app.value("SELECT to_regclass('pgrondo.ready')") is None


def test_an_applications_table_of_versions_is_not_taken_for_ours(app):
    app.run("CREATE TABLE pgrondo.version AS SELECT 99 AS version")
    with pytest.raises(psycopg.errors.DuplicateTable, match='"version"'):
        app.run(migration())


def test_an_upgrade_does_not_take_a_new_name_from_the_application(db):
    db.run("DROP FUNCTION pgrondo.cron_warning")
    db.run("CREATE " + FUNCTION.format("cron_warning(spec text) RETURNS text", "text"))
    with pytest.raises(psycopg.errors.DuplicateObject, match=r"cron_warning\(text\)"):
        db.run(migration())


def test_a_restore_without_comments_can_be_migrated(db):
    comments = "SELECT count(*) FROM pg_description WHERE description = 'Part of the job queue'"
    before = db.value(comments)
    db.run("DELETE FROM pg_description WHERE description = 'Part of the job queue'")
    db.run(migration())
    assert db.value(comments) == before
