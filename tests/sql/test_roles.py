"""An owner with no right on the database installs the queue, and grants each role its part."""

import contextlib
import os
import subprocess
import uuid

import psycopg
import pytest
from engine import Session
from every_state import EveryState
from kit.database import scratch_database

ANYONE = """check_version version job results explain attempts parents children steps batches
    called_jobs feed feeds job_details"""
PRODUCE = """enqueue enqueue_many enqueue_jobs wake cancel cancel_unique signal create_batch
    signal_unique close_batch cancel_batch publish"""
READ = """jobs queues tally history rate_limits workers config segments schedules list_jobs
    dead_causes next_instants cron_warning _uncounted _segment_extents _all_attempts_of
    topic_subscriptions kind_figures unknown_kinds worker_jobs lost_workers held_keys
    _backlog_changes demand _lacks_upkeep _queues_read_by_clients"""
UPKEEP = """rescue upkeep_step maintain fire_schedules set_schedule _hurry_upkeep back_off subscribe
    unsubscribe"""
WORK = """claim has_work finish release heartbeat leave doorbell control_channel fall_asleep
    will_ring wake_up save_step sleep_step await_signal save_progress isolate complete queues
    await_signals call_jobs append_feed look save_steps declare _queues_read_by_clients"""
OPERATE = """configure_queue pause resume set_rate_limit drop_rate_limit retry erase change_jobs
    configure hold_upkeep release_upkeep repair_sequences remove_schedule pause_schedule
    resume_schedule run_schedule run_schedule_once"""
# The underscored ones are called by a view or by maintain, which run as the caller.
PARTS = {
    "stranger": "",
    "producer": f"{ANYONE} {PRODUCE}",
    "reader": f"{ANYONE} {READ}",
    "worker": f"{ANYONE} {PRODUCE} {WORK} {UPKEEP}",
    "operator": f"{ANYONE} {PRODUCE} {READ} {OPERATE} {UPKEEP}",
}

REACHABLE = """
    SELECT proname FROM pg_proc WHERE pronamespace = 'pgrondo'::regnamespace
      AND has_function_privilege(%(role)s, oid, 'EXECUTE')
    UNION ALL
    SELECT relname FROM pg_class WHERE relnamespace = 'pgrondo'::regnamespace
      AND has_table_privilege(%(role)s, oid, 'SELECT')
    UNION ALL
    SELECT 'a write to ' || relname FROM pg_class WHERE relnamespace = 'pgrondo'::regnamespace AND (
        has_table_privilege(%(role)s, oid, 'INSERT, UPDATE, DELETE, TRUNCATE, REFERENCES, TRIGGER')
        OR CASE relkind WHEN 'S' THEN has_sequence_privilege(%(role)s, oid, 'USAGE') END)
"""

ODD_SETTINGS = {
    "standard_conforming_strings": "off",
    "array_nulls": "off",
    "transform_null_equals": "on",
    "quote_all_identifiers": "on",
    "DateStyle": "SQL, DMY",
    "IntervalStyle": "sql_standard",
    "TimeZone": "Asia/Kolkata",
    "extra_float_digits": "-15",
    "bytea_output": "escape",
}


def migration():
    return subprocess.check_output([os.environ["PGRONDO_BIN"], "migrate", "--sql"], text=True)


class Installation:
    def __init__(self, url, prefix):
        self.url, self.prefix = url, prefix
        self.admin = Session(url)
        self.admin.run(f"CREATE SCHEMA pgrondo AUTHORIZATION {prefix}owner")

    def session(self, role):
        db = Session(self.url)
        db.run(f"SET SESSION AUTHORIZATION {self.prefix}{role}")
        return db

    def migrate(self):
        owner = self.session("owner")
        owner.run(migration())
        for role in PARTS.keys() - {"stranger"}:
            owner.call("grant_access", self.prefix + role, role)
        return self

    def reachable(self, role):
        return {name for (name,) in self.admin.conn.execute(REACHABLE, {"role": role})}


@contextlib.contextmanager
def installation(server_url):
    prefix = f"pgrondo_{uuid.uuid4().hex}_"
    roles = [prefix + role for role in ("owner", *PARTS)]
    with psycopg.connect(server_url, autocommit=True) as admin:
        admin.execute(";".join(f"CREATE ROLE {role}" for role in roles))
        try:
            with scratch_database(server_url) as url:
                yield Installation(url, prefix)
        finally:
            admin.execute(f"DROP ROLE {', '.join(roles)}")


@pytest.fixture(scope="module")
def site(server_url):
    with installation(server_url) as site:
        yield site.migrate()


@pytest.fixture
def empty_site(server_url):
    with installation(server_url) as site:
        yield site


@pytest.mark.parametrize("role", PARTS)
def test_a_role_reaches_its_part_and_no_more(site, role):
    assert site.reachable(site.prefix + role) == set(PARTS[role].split())
    with pytest.raises(psycopg.errors.InsufficientPrivilege):
        site.session(role).run("CREATE TABLE pgrondo.mine ()")


def test_nothing_is_open_to_public(site):
    assert site.reachable("public") == set()
    assert not site.admin.value("SELECT has_schema_privilege('public', 'pgrondo', 'USAGE')")


def test_each_role_can_do_its_part(site):
    producer, reader, worker, operator = (site.session(role) for role in list(PARTS)[1:])
    job = producer.enqueue(queue="parts", key="acme", unique_key="one")
    assert operator.call("pause", "parts") and operator.call("resume", "parts")
    worker.heartbeat()
    assert worker.drain("parts") == [job]
    for db in (worker, operator):
        db.run("CALL pgrondo.maintain()")
    assert producer.state(job) == "completed"
    assert [row["id"] for row in reader.call("list_jobs", {"queue": "parts"})["jobs"]] == [job]

    # A view calls its functions as the reader, so the right to select is not enough.
    views = site.admin.column("SELECT viewname FROM pg_views WHERE schemaname = 'pgrondo'")
    for role, part in PARTS.items():
        db = site.session(role)
        for view in set(views) & set(part.split()):
            db.rows(f"SELECT * FROM pgrondo.{view}")


def test_every_function_that_runs_as_the_owner_fixes_its_search_path(site):
    pinned = site.admin.column(
        "SELECT coalesce('search_path=pg_catalog, pg_temp' = ANY (proconfig), false) FROM pg_proc"
        " WHERE pronamespace = 'pgrondo'::regnamespace AND prosecdef"
    )
    assert set(pinned) == {True}


def test_a_callers_own_objects_and_settings_change_nothing(empty_site):
    site = empty_site.migrate()
    site.session("owner").call("grant_access", site.prefix + "worker", "operator")
    site.admin.run(f"CREATE SCHEMA mine AUTHORIZATION {site.prefix}worker")
    db = site.session("worker")
    for signature in ("clock_timestamp()", "now()", "hashtext(text)", "pg_notify(text, text)"):
        body = "BEGIN RAISE 'the callers function ran as %', current_user; END"
        db.run(f"CREATE FUNCTION mine.{signature} RETURNS int LANGUAGE plpgsql AS $${body}$$")
    for name in ("pg_class", "pg_locks", "pg_stat_activity", "ready", "tid", "regclass"):
        db.run(f"CREATE TEMPORARY TABLE {name} ()")
    db.run("SET search_path = pg_temp, mine, pg_catalog")
    for name, value in ODD_SETTINGS.items():
        db.run(f"SET {name} = '{value}'")
    # The driver cannot read this session's timestamps, and need not.
    db.conn.adapters.register_loader("timestamptz", psycopg.types.string.TextLoader)

    EveryState(db).assert_carries_on(db)
    job = db.enqueue(queue="exact", timeout=1234.5, delay=98765)
    usual = site.admin.job(job)
    assert usual.options["timeout"] == 1234.5
    assert round((usual.run_at - usual.enqueued_at).total_seconds(), -1) in (98760, 98770)


def test_an_applications_migration_in_the_same_transaction_is_left_alone(empty_site):
    owner = empty_site.session("owner")
    owner.run("BEGIN")
    owner.run("CREATE TABLE pgrondo.orders (id int)")
    for name in ("_helper", "cancel"):
        owner.run(f"CREATE FUNCTION pgrondo.{name}(uuid) RETURNS int LANGUAGE sql AS 'SELECT 1'")
    theirs = (
        "SELECT proname, prosecdef, proconfig, proacl, obj_description(oid, 'pg_proc') FROM pg_proc"
        " WHERE pronamespace = 'pgrondo'::regnamespace AND prosrc = 'SELECT 1' ORDER BY 1"
    )
    before = owner.rows(theirs)
    owner.run(migration())
    owner.run("COMMIT")
    empty_site.migrate()

    assert owner.rows(theirs) == before
    assert "orders" not in empty_site.reachable(empty_site.prefix + "operator")
    assert empty_site.session("producer").enqueue() == 1
