"""One database and one set of sessions for many seeds.

A new session spends longer compiling and planning the functions than a seed spends running them.
PGRONDO_TEST_SEEDS sets how many seeds run.
"""

import os

import pytest
from engine import DEADLINE, Session
from kit.database import scratch_database

KEEP_THE_START = """
DO $$
DECLARE
    name text;
    restore text := '';
BEGIN
    CREATE SCHEMA start;
    FOR name IN SELECT tablename FROM pg_tables WHERE schemaname = 'pgrondo' LOOP
        EXECUTE format('CREATE TABLE start.%1$I AS TABLE pgrondo.%1$I', name);
        restore := restore
            || format('DELETE FROM pgrondo.%1$I; INSERT INTO pgrondo.%1$I TABLE start.%1$I;', name);
    END LOOP;
    EXECUTE format('CREATE PROCEDURE start.restore() LANGUAGE plpgsql AS %L',
                   'BEGIN ' || restore || ' END');
END $$"""


def seeds(default):
    count = int(os.environ.get("PGRONDO_TEST_SEEDS", default))
    return pytest.mark.parametrize("seed", range(count))


@pytest.fixture(scope="module")
def lasting_sessions(server_url, template):
    with scratch_database(server_url, template) as url:
        sessions = [Session(url) for _ in range(4)]
        sessions[0].run(KEEP_THE_START)
        yield sessions
        for db in sessions:
            db.conn.close()


@pytest.fixture
def sessions(lasting_sessions, seed):
    """Four sessions of a database that is as if it had just been installed."""
    for db in lasting_sessions:
        db.conn.rollback()
        db.run(f"RESET ALL; SET statement_timeout = '{DEADLINE}s'; SELECT setseed(0)")
    db.run("CALL start.restore()")
    db.run("SELECT setval('pgrondo.job_id', 1, false); SELECT setval('pgrondo.open_segment', 1)")
    if seed % 25 == 24:
        db.run("VACUUM")
    return lasting_sessions
