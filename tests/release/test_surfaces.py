"""What a release offered is still offered. Additions are free."""

import shutil
from dataclasses import replace

import pytest
from engine import Session
from kit.programs import ROOT, binary

from . import stored
from .releases import RELEASES, working_tree
from .surfaces import SURFACES, sql

OLDEST = RELEASES[0]


def lost(release, surface, build, server_url):
    return sorted(release.facts(surface) - SURFACES[surface](build, release, server_url))


@pytest.mark.parametrize("surface", SURFACES)
@pytest.mark.parametrize("release", RELEASES, ids=str)
def test_what_a_release_offered_is_still_there(server_url, release, surface):
    assert release.facts(surface)
    assert lost(release, surface, working_tree(), server_url) == []


def wrapped(tmp_path, script):
    """The working tree, with a shell script in front of its binary."""
    wrapper = tmp_path / "pgrondo"
    wrapper.write_text(f'#!/bin/sh\nreal=\'{binary()}\'\n{script}\nexec "$real" "$@"\n')
    wrapper.chmod(0o755)
    return replace(working_tree(), binary=wrapper)


def migrating_with(tmp_path, statement):
    """The working tree, with a migration that ends in this statement."""
    psql = f'"{stored.find_programs()}/psql" -qX "$2" -c "{statement}"'
    return wrapped(tmp_path, f'[ "$3" != migrate ] || {{ "$real" "$@" && exec {psql}; }}')


def edited(tmp_path, folder, pattern, old, new):
    """The working tree, with a text replaced in a copy of one SDK."""
    skipped = shutil.ignore_patterns("node_modules", ".*")
    copy = shutil.copytree(ROOT / folder, tmp_path / folder, ignore=skipped)
    (copy / "node_modules").symlink_to(ROOT / "sdk/node/node_modules")
    for path in copy.glob(pattern):
        path.write_text(path.read_text().replace(old, new))
    return replace(working_tree(), source=tmp_path)


def test_a_change_to_the_sql_is_caught_and_an_addition_is_not(server_url):
    with stored.empty_database(server_url) as url:
        stored.install(binary(), url)
        Session(url).run("""
            CREATE FUNCTION pgrondo.added() RETURNS int LANGUAGE sql AS 'SELECT 1';
            ALTER TABLE pgrondo.schedule ADD COLUMN added int;
            ALTER TABLE pgrondo.timer ADD COLUMN added int;
            ALTER TYPE pgrondo.ticket ADD ATTRIBUTE added int;
            ALTER VIEW pgrondo.tally RENAME COLUMN live TO alive;
            DROP FUNCTION pgmq.purge_queue""")
        missing = sorted(OLDEST.facts("sql") - sql.facts_of(url))
    assert [fact.split("(")[0].split(":")[0] for fact in missing] == [
        "routine pgmq.purge_queue",
        "table pgrondo.timer has exactly ",
        "type pgrondo.ticket has exactly ",
        "view pgrondo.tally column 6",
    ]


def test_a_renamed_flag_is_caught(server_url, tmp_path):
    rename = 'case "$*" in run\\ -h) "$real" "$@" | sed s/--no-upkeep/--lazy/; exit ;; esac'
    assert lost(OLDEST, "cli", wrapped(tmp_path, rename), server_url) == [
        "pgrondo run --no-upkeep takes no value"
    ]


def test_a_renamed_python_parameter_is_caught(server_url, tmp_path):
    build = edited(tmp_path, "sdk/python", "src/**/*.py", "raise_errors", "strict")
    assert lost(OLDEST, "python", build, server_url) == [
        "pgrondo.testing.drain takes raise_errors by name",
        "pgrondo.testing.drain: raise_errors defaults to True",
    ]


def test_a_node_option_that_became_required_is_caught(server_url, tmp_path):
    build = edited(tmp_path, "sdk/node", "dist/**/*.d.*ts", " uniqueWhile?:", " uniqueWhile:")
    assert "pgrondo Options.uniqueWhile is optional" in lost(OLDEST, "node", build, server_url)


def test_a_changed_http_answer_is_caught(server_url, tmp_path):
    build = migrating_with(tmp_path, "DELETE FROM pgrondo.step")
    assert "GET /api/jobs/{running}/steps: [].name is a string" in lost(
        OLDEST, "http", build, server_url
    )


def test_a_request_that_the_supervisor_no_longer_serves_is_caught(server_url, tmp_path):
    build = migrating_with(tmp_path, "ALTER FUNCTION pgrondo.sleep_step RENAME TO gone")
    missing = lost(OLDEST, "protocol", build, server_url)
    assert missing and all(fact.startswith("the reply to sleep") for fact in missing)
