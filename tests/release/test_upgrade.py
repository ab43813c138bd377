"""What each release stored opens, whole, in the working tree."""

import shutil

import psycopg
import pytest
from catalog import SNAPSHOT, snapshot
from kit.programs import ROOT, binary

from . import crossing, readings, stored
from .releases import MIGRATIONS, RELEASES
from .stored import pgrondo, session
from .upgrade import differences, fresh_outline, outline, upgrade_under_load

each_release = pytest.mark.parametrize("release", RELEASES, ids=str)


@pytest.fixture(scope="module")
def fresh(server_url):
    return fresh_outline(server_url, binary())


@pytest.fixture
def oldest(server_url):
    with stored.loaded(RELEASES[0], server_url) as url:
        yield url


def test_the_schema_is_as_in_its_snapshot(url):
    assert snapshot(url) == SNAPSHOT.read_text(), "if that is meant, run scripts/prove snapshot"


@each_release
def test_a_released_migration_never_changes(release):
    assert len(release.migrations) == release.format
    assert release.changed_migrations(ROOT) == []


@each_release
def test_a_stored_database_migrates_under_load_and_ends_equal_to_a_fresh_one(
    server_url, fresh, release
):
    with stored.loaded(release, server_url) as url:
        assert session(url).value("SELECT max(version) FROM pgrondo.version") == release.format
        upgrade_under_load(url, binary(), binary())
        assert differences(outline(url), fresh) == []


def test_a_changed_migration_is_caught(tmp_path):
    first = shutil.copytree(ROOT / MIGRATIONS, tmp_path / MIGRATIONS) / "001_storage.sql"
    first.write_text(first.read_text().replace("CACHE 1000", "CACHE 100"))
    assert RELEASES[0].changed_migrations(tmp_path) == [first.name]


def test_an_upgrade_that_differs_from_a_fresh_install_or_alters_a_job_is_caught(oldest, fresh):
    db = session(oldest)
    before = readings.read(db)
    pgrondo(binary(), oldest, "migrate")
    db.run("""
        CREATE INDEX forgotten ON pgrondo.dead (kind);
        CREATE FUNCTION pgrondo._forgotten() RETURNS int LANGUAGE sql AS 'SELECT 1';
        REVOKE ALL ON FUNCTION pgrondo._forgotten FROM PUBLIC;
        ALTER TABLE pgmq._imported DROP CONSTRAINT _imported_pkey;
        REVOKE EXECUTE ON FUNCTION pgrondo.cancel FROM stored_producer;
        UPDATE pgrondo.progress SET checkpoint = NULL""")
    altered = readings.changes(before, readings.read(db))
    assert altered and all('"checkpoint": {"page": 3}' in line for line in altered)
    db.run("DELETE FROM pgrondo.upkeep")
    # This one drops the old helpers, whatever held up the first.
    db.run("SELECT pgrondo._drop_retired()")
    expected = [
        "left over: INDEX forgotten ON pgrondo.dead",
        "left over: body of pgrondo._forgotten()",
        "missing: UNIQUE INDEX _imported_pkey ON pgmq._imported",
        "missing: constraint on pgmq._imported",
        "missing: rows in pgrondo.upkeep",
        "missing: stored_producer may EXECUTE pgrondo.cancel(bigint)",
    ]
    found = differences(outline(oldest), fresh)
    assert len(found) == len(expected) and all(map(str.startswith, found, expected)), found


@pytest.mark.parametrize(
    ("across", "change", "error"),
    [
        (crossing.calls_in_flight, "DROP FUNCTION pgrondo._take", "_take.* does not exist"),
        (crossing.open_transaction, "ALTER TYPE pgrondo.claimed ADD ATTRIBUTE n int", "column"),
    ],
)
def test_a_migration_that_breaks_the_old_functions_is_caught(oldest, across, change, error):
    with pytest.raises(psycopg.ProgrammingError, match=error), across(oldest):
        session(oldest).run(change)
