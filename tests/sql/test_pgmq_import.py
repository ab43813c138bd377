"""`pgrondo import pgmq`: what it moves, the rights that it keeps, and what it warns of."""

import json
import uuid

import pytest
from conftest import install
from engine import Session
from kit.database import scratch_database
from pgmq_setup import install_original, pgrondo
from psycopg.conninfo import make_conninfo
from test_pgmq_rights import MESSAGE_CALLS, may

# Each statement, and the object that it gives the import to name.
BREAKS = {
    "CREATE VIEW backlog AS SELECT count(*) FROM pgmq.q_orders": "view backlog",
    "CREATE MATERIALIZED VIEW sizes AS SELECT * FROM pgmq.metrics_all()": "materialized view sizes",
    "CREATE TRIGGER wake BEFORE UPDATE ON pgmq.a_orders FOR EACH ROW"
    " EXECUTE FUNCTION suppress_redundant_updates_trigger()": "trigger wake on table pgmq.a_orders",
    "CREATE FUNCTION next() RETURNS SETOF pgmq.message_record LANGUAGE sql"
    " AS $$ SELECT * FROM pgmq.pop('orders') $$": "function next()",
    "CREATE FUNCTION ping() RETURNS bigint RETURN pgmq.send('orders', '1')": "function ping()",
    "CREATE FUNCTION wipe() RETURNS void LANGUAGE sql"
    " AS 'TRUNCATE pgmq.q_orders'": "function wipe()",
    "CREATE FUNCTION upsert() RETURNS void LANGUAGE sql AS 'INSERT INTO\n  pgmq.q_orders (vt)"
    " VALUES (now())\n  ON CONFLICT DO NOTHING'": "function upsert()",
    "CREATE FUNCTION dump() RETURNS void LANGUAGE sql"
    " AS $$ COPY pgmq.q_orders TO '/dev/null' $$": "function dump()",
    "CREATE FUNCTION forget() RETURNS void LANGUAGE sql"
    " AS 'DELETE FROM pgmq.meta'": "function forget()",
    "CREATE INDEX by_order ON pgmq.a_orders ((message ->> 'order'))": "index pgmq.by_order",
    "ALTER TABLE pgmq.q_orders ALTER vt SET DEFAULT now()": "column vt of table pgmq.q_orders",
    "ALTER TABLE pgmq.a_orders ALTER message SET NOT NULL": "column message of table pgmq.a_orders",
    "CREATE FUNCTION pgmq.mine() RETURNS int RETURN 1": "function pgmq.mine()",
    "CREATE TABLE pgmq.q_notes (id serial PRIMARY KEY)": "table pgmq.q_notes",
    "CREATE TABLE kept (copy pgmq.message_record)": "column copy of table kept",
    "CREATE TABLE tasks (message_id bigint)": "column message_id of table tasks",
    "CREATE TABLE links (m bigint CONSTRAINT link REFERENCES pgmq.a_orders)":
        "constraint link on table links",
    "CREATE UNIQUE INDEX once ON pgmq.q_orders (message)": "index pgmq.once",
    "ALTER TABLE pgmq.q_orders ADD tenant int": "column tenant of table pgmq.q_orders",
    "ALTER TYPE pgmq.message_record DROP ATTRIBUTE last_read_at":
        "composite type pgmq.message_record",
    "ALTER TABLE pgmq.a_orders DROP last_read_at, ADD last_read_at timestamptz":
        "table pgmq.a_orders",
    "DROP FUNCTION pgmq.set_vt(text, bigint, timestamptz), pgmq.set_vt(text, bigint[], int),"
    " pgmq.set_vt(text, bigint[], timestamptz)": "function pgmq.set_vt(text,bigint,integer)",
}  # fmt: skip


@pytest.fixture
def original(server_url):
    with scratch_database(server_url) as url:
        session = Session(url)
        install_original(session)
        session.run("""
            SELECT pgmq.create('orders'), pgmq.create_unlogged('Other-one');
            SELECT pgmq.send_batch('orders', '{1, 2, 3, 4, NULL}');
            SELECT pgmq.send('Other-one', '{"big": 12345678901234567890}', '{"h": 1}', 1000);
            SELECT pgmq.read('orders', 1000, 3), pgmq.archive('orders', 1);
            SELECT pgmq.bind_topic('x.#', 'orders'), pgmq.enable_notify_insert('orders', 7)""")
        yield url, session


def contents(session):
    columns = "read_ct, enqueued_at, last_read_at, vt, message::text, headers"
    queries = [
        f"SELECT {columns} FROM pgmq.q_orders ORDER BY msg_id",
        f'SELECT {columns} FROM pgmq."q_other-one"',
        "TABLE pgmq.a_orders",
        "TABLE pgmq.topic_bindings",
        "SELECT * FROM pgmq.meta ORDER BY 1",
        "SELECT queue_name, throttle_interval_ms FROM pgmq.notify_insert_throttle",
        "SELECT queue_length, queue_visible_length, total_messages FROM pgmq.metrics('orders')",
    ]
    return [session.rows(query) for query in queries]


def test_migrate_and_a_dry_run_leave_a_real_pgmq_alone(original):
    url, session = original
    refused = pgrondo(url, "migrate", "--pgmq", check=False)
    assert refused.returncode == 1
    assert "pgrondo import pgmq" in refused.stderr
    listed = json.loads(pgrondo(url, "import", "pgmq", "--dry-run", "--json").stdout)["queues"]
    assert listed[0] == {"queue": "orders", "messages": 4, "hidden": 2, "archived": 1}
    assert session.value("SELECT to_regnamespace('pgrondo')") is None


def test_an_import_moves_everything_and_old_ids_stay_usable(original):
    url, session = original
    before = contents(session)
    pgrondo(url, "--schema", "Job queue", "import", "pgmq")
    assert contents(session) == before
    assert session.value("SELECT pgmq.archive('orders', 2)")
    assert session.column("SELECT pgmq.delete('orders', ARRAY[3, 2])") == [3]
    assert session.column("SELECT message FROM pgmq.read('orders', 0, 9)") == [4, None]

    session.run("DROP SCHEMA pgmq_before_import CASCADE; DROP FUNCTION pgmq.pop")
    pgrondo(url, "--schema", "Job queue", "migrate")
    assert session.column("SELECT message FROM pgmq.pop('orders')") == [4]


def test_an_import_that_fails_changes_nothing(original):
    url, session = original
    session.run("SELECT pgmq.create(repeat('é', 29))")
    before = contents(session)
    failed = pgrondo(url, "import", "pgmq", check=False)
    assert "nothing was changed" in failed.stderr
    assert contents(session) == before
    assert session.value("SELECT to_regnamespace('pgrondo')") is None


def test_a_role_that_could_not_import_is_told_who_can_by_the_dry_run_too(original):
    url, session = original
    role = f"role_{uuid.uuid4().hex}"
    session.run(f"CREATE ROLE {role} LOGIN PASSWORD 'secret' IN ROLE pg_read_all_data")
    as_role = make_conninfo(url, user=role, password="secret")
    refused = pgrondo(as_role, "import", "pgmq", "--dry-run", check=False)
    assert refused.returncode == 1
    assert f"connect as {session.value('SELECT current_user')}" in refused.stderr


def report(url, *flags):
    done = pgrondo(url, "import", "pgmq", "--json", *flags, check=False)
    assert done.stdout, done.stderr
    answer = json.loads(done.stdout)
    return done.returncode, {one["object"]: one["opens_data"] for one in answer["breaks"]}


def is_imported(session):
    return session.value("SELECT to_regclass('pgmq._queue') IS NOT NULL")


def test_it_names_all_that_would_break_and_strict_stops_there(original):
    url, session = original
    session.run("""
        SELECT pgmq.create_fifo_indexes_all();
        CREATE FUNCTION harmless() RETURNS void LANGUAGE sql AS $$
            INSERT INTO pgmq.q_orders (vt) VALUES (now());
            INSERT INTO pgmq.topic_bindings VALUES ('#', 'orders') ON CONFLICT DO NOTHING;
            SELECT 1 AS clock FROM pgmq.q_orders $$""")
    assert report(url, "--dry-run", "--strict") == (0, {})
    session.run("; ".join(BREAKS))
    named = dict.fromkeys(BREAKS.values(), False)
    assert report(url, "--dry-run") == (0, named)
    assert report(url, "--strict") == (1, named)
    assert not is_imported(session)
    said = pgrondo(url, "import", "pgmq").stderr
    assert [name for name in named if name not in said] == [] and is_imported(session)


def test_it_stops_before_it_opens_data_unless_told_to_go_on(original):
    url, session = original
    role = f"role_{uuid.uuid4().hex}"
    install(url)
    session.enqueue(queue="other-one")
    session.run(f"""CREATE ROLE {role}; SELECT pgrondo.grant_access('{role}', 'producer');
                    ALTER TABLE pgmq.q_orders ENABLE ROW LEVEL SECURITY""")
    opened = dict.fromkeys(["table pgmq.q_orders", f"role {role}", 'queue "other-one"'], True)
    assert report(url, "--dry-run") == report(url) == (1, opened)
    assert not is_imported(session)
    assert report(url, "--allow-exposure", "--strict") == (0, opened)
    assert is_imported(session)


def test_each_role_may_do_after_an_import_what_it_could_before(original):
    url, session = original
    roles = anon, sender, consumer, outsider = [f"role_{uuid.uuid4().hex}" for _ in range(4)]
    session.run("; ".join(f"CREATE ROLE {role}" for role in roles))
    session.run(f"""
        SELECT pgmq.bind_topic('#', 'orders'), pgmq.disable_notify_insert('orders');
        GRANT USAGE ON SCHEMA pgmq TO {anon}, {sender}, {consumer};
        GRANT SELECT ON pgmq.meta, pgmq.topic_bindings TO PUBLIC;
        GRANT INSERT, SELECT (msg_id) ON pgmq.q_orders TO {sender};
        GRANT ALL ON pgmq.q_orders, pgmq.a_orders TO {consumer}, {outsider};
        REVOKE EXECUTE ON FUNCTION pgmq.purge_queue FROM PUBLIC;
        ALTER DEFAULT PRIVILEGES GRANT ALL ON TABLES TO {anon};
        ALTER DEFAULT PRIVILEGES IN SCHEMA pgmq GRANT SELECT ON TABLES TO {consumer}""")
    # pgmq's metrics also need a right on a sequence, which does not exist here, and its poll of
    # no seconds reads nothing.
    calls = [call for call in MESSAGE_CALLS if not call.startswith(("metrics", "read_with_poll"))]
    calls += ["create('new')", "TABLE pgmq.a_orders", "pop('Other-one')"]

    def allowed():
        for role in roles:
            for call in calls:
                session.run(f"BEGIN; SET LOCAL ROLE {role}")
                yield from [(role, call)] * may(session, call)
                session.run("ROLLBACK")

    before = list(allowed())
    assert {role for role, _ in before} == {sender, consumer}
    pgrondo(url, "import", "pgmq", "--strict")
    assert list(allowed()) == before
    session.run(f"SELECT pgmq.create('later'); SET ROLE {consumer}; TABLE pgmq.q_later")


def test_an_import_is_refused_to_all_but_the_owner_of_the_installation(original):
    url, session = original
    owner, database = f"role_{uuid.uuid4().hex}", session.value("SELECT current_database()")
    session.run(f"""CREATE ROLE {owner} LOGIN PASSWORD 'secret';
                    GRANT CREATE ON DATABASE {database} TO {owner}""")
    as_owner = make_conninfo(url, user=owner, password="secret")
    pgrondo(as_owner, "migrate")
    refused = pgrondo(url, "import", "pgmq", check=False)
    assert refused.returncode == 1 and not is_imported(session)

    session.run(refused.stderr.split("`")[1])
    pgrondo(as_owner, "import", "pgmq")
    pgrondo(as_owner, "migrate")
    session.run("SELECT pgrondo.fire_schedules()")
    assert session.value("SELECT count(*) FROM pgmq.q_orders") > 0


def test_after_going_back_to_pgmq_itself_a_migration_leaves_it_alone(original):
    url, session = original
    before = contents(session)
    pgrondo(url, "import", "pgmq")
    session.run("DROP SCHEMA pgmq CASCADE; ALTER SCHEMA pgmq_before_import RENAME TO pgmq")
    for _ in range(2):
        pgrondo(url, "migrate")
        session.run("SELECT pgrondo.fire_schedules()")
    assert contents(session) == before


def test_a_migration_by_a_superuser_makes_its_objects_for_the_owner(original):
    url, session = original
    session.run("DROP SCHEMA pgmq CASCADE")
    owner = f"role_{uuid.uuid4().hex}"
    session.run(f"""CREATE ROLE {owner} LOGIN PASSWORD 'secret';
                    CREATE SCHEMA pgrondo AUTHORIZATION {owner}""")
    pgrondo(make_conninfo(url, user=owner, password="secret"), "migrate")
    # As in an upgrade, there is then something new to make.
    session.run("DROP FUNCTION pgrondo._needs_checks")
    script = pgrondo(url, "migrate", "--sql", "--pgmq").stdout
    user = session.value("SELECT current_user")
    with session.conn.transaction():
        session.conn.execute(script)
        assert session.value("SELECT current_user") == user
    owners = """SELECT DISTINCT proowner::regrole::text FROM pg_proc
                WHERE pronamespace::regnamespace::text IN ('pgrondo', 'pgmq')"""
    assert session.column(owners) == [owner]
    assert session.value("SELECT pgrondo.enqueue('greet')") == 1
