"""A role with pgmq's grants reaches only pgmq's queues and, with rights per queue, only its own."""

import uuid

import psycopg
import pytest
from pgmq_setup import install_ours, template  # noqa: F401
from test_pgmq import send

MESSAGE_CALLS = {
    "send('orders', '1')": "INSERT",
    "send_batch('orders', '{1}')": "INSERT",
    "send_topic('x', '1')": "INSERT",
    "send_batch_topic('x', '{1}')": "INSERT",
    "read('orders', 0, 1)": "SELECT, UPDATE",
    "read_with_poll('orders', 0, 1, 0)": "SELECT, UPDATE",
    "read_grouped_rr('orders', 0, 1)": "SELECT, UPDATE",
    "set_vt('orders', 1, 0)": "SELECT, UPDATE",
    "pop('orders')": "SELECT, DELETE",
    "delete('orders', 1)": "DELETE",
    "delete('orders', ARRAY[1])": "DELETE",
    "archive('orders', 1)": "SELECT, DELETE, INSERT",
    "purge_queue('orders')": "TRUNCATE",
    "metrics('orders')": "SELECT",
    "metrics_all()": "SELECT",
}


@pytest.fixture
def role(db, connect):
    """Makes a role with the documented grants, or others, and returns a session of it."""

    def make(grants=("EXECUTE ON ALL FUNCTIONS", "SELECT ON ALL TABLES")):
        session = connect()
        session.name = f"role_{uuid.uuid4().hex}"
        db.run(f"CREATE ROLE {session.name}; GRANT USAGE ON SCHEMA pgmq TO {session.name}")
        for grant in grants:
            db.run(f"GRANT {grant} IN SCHEMA pgmq TO {session.name}")
        session.run(f"SET SESSION AUTHORIZATION {session.name}")
        return session

    return make


def may(session, sql):
    try:
        session.run(sql if sql[0].isupper() else f"SELECT pgmq.{sql}")
    except psycopg.errors.InsufficientPrivilege:
        return False
    return True


def test_the_documented_grants_reach_every_queue_of_pgmq_and_none_of_the_engine(db, role):
    app = role(["EXECUTE ON ALL FUNCTIONS", "ALL ON ALL TABLES"])
    job = db.enqueue(args={"card": "private"}, queue="payments")
    db.run("SELECT pgmq.bind_topic('#', 'orders')")
    assert [call for call in MESSAGE_CALLS if not may(role(), call)] == []
    for sql in (
        "_messages('payments')",
        "create('PAYMENTS')",
        "INSERT INTO pgmq._queue VALUES ('payments', 'payments', false, false, now(), 0)",
        "UPDATE pgmq._queue SET name = 'payments'",
        "SELECT * FROM pgrondo._pgmq_messages",
    ):
        assert not may(app, sql), sql
    for call in ("pop('payments')", "read('payments', 0, 1)", f"delete('payments', {job})"):
        with pytest.raises(psycopg.errors.UndefinedTable):
            may(app, call)
    assert not app.value(f"SELECT pgmq.delete('orders', {job})")
    # The cast would fail, and show the text, if it were tried on the other queue's job.
    assert app.rows("SELECT FROM pgmq.q_orders WHERE (message ->> 'card')::int = 1") == []
    assert db.state(job) == "ready"


def test_a_name_that_the_engine_knows_is_only_the_owner_s_to_take(db, role):
    db.enqueue(queue="ended")
    db.drain("ended")
    db.call("pause", "configured")
    db.heartbeat(queues=["served"])
    db.run("SELECT pgrondo.set_schedule('nightly', '0 0 * * *', 'k', queue => 'scheduled')")
    app = role()
    for name in ("ended", "configured", "served", "scheduled"):
        assert not may(app, f"create('{name}')"), name
        assert may(db, f"create('{name}')") and may(app, f"create('{name}')")


def test_a_dropped_queue_can_be_created_again_unless_the_engine_has_used_it_since(db, role):
    app = role()
    send(app)
    assert may(app, "drop_queue('orders')") and may(app, "create('orders')")
    assert may(app, "drop_queue('orders')")
    db.enqueue(queue="orders")
    assert not may(app, "create('orders')")


def test_with_rights_per_queue_each_call_needs_its_privileges(db, role):
    app = role(["EXECUTE ON ALL FUNCTIONS"])
    db.run("SELECT pgrondo.set_pgmq_rights('queue'), pgmq.bind_topic('#', 'orders')")
    tables = "pgmq.q_orders, pgmq.a_orders"
    for call, rights in MESSAGE_CALLS.items():
        for lacking in rights.split(", "):
            db.run(f"GRANT ALL ON {tables} TO {app.name}")
            db.run(f"REVOKE {lacking} ON {tables} FROM {app.name}")
            assert not may(app, call), (call, lacking)
        db.run(f"REVOKE ALL ON {tables} FROM {app.name}; GRANT {rights} ON {tables} TO {app.name}")
        assert may(app, call), call
    db.run(f"GRANT ALL ON {tables} TO {app.name}")
    for call in (
        "drop_queue('orders')",
        "disable_notify_insert('orders')",
        "bind_topic('x', 'orders')",
        "create('mine')",
    ):
        assert not may(app, call), call

    db.run(f"GRANT INSERT ON pgmq.meta TO {app.name}")
    for call in ("create('mine')", "send('mine', '1')", "pop('mine')", "drop_queue('mine')"):
        assert may(app, call), call
    assert not app.value("SELECT pgmq.drop_queue('mine')")


def test_a_function_of_the_application_lends_its_owner_s_rights(db, role):
    visitor, service = role(["EXECUTE ON ALL FUNCTIONS"]), role(["EXECUTE ON ALL FUNCTIONS"])
    db.run(f"""
        SELECT pgrondo.set_pgmq_rights('queue'); GRANT INSERT ON pgmq.q_orders TO {service.name};
        CREATE FUNCTION place_order() RETURNS bigint LANGUAGE sql SECURITY DEFINER
        AS $$ SELECT pgmq.send('orders', '1') $$;
        ALTER FUNCTION place_order OWNER TO {service.name}""")
    assert may(visitor, "SELECT place_order()") and not may(visitor, "send('orders', '1')")


def test_what_runs_as_the_owner_serves_only_a_caller_with_the_right(db, role):
    stranger, message = role([]), send(db)
    assert not may(stranger, f"_as_owner_delete(current_user, 'orders', {message})")
    assert not may(stranger, f"_as_owner_delete(NULL, 'orders', {message})")
    with pytest.raises(psycopg.errors.CheckViolation):
        may(stranger, f"_as_owner_delete('{db.conn.info.user}', 'orders', {message})")
    app = role()
    app.run("""CREATE TEMP VIEW q_orders AS SELECT * FROM pgmq.q_orders;
               CREATE TRIGGER mine INSTEAD OF DELETE ON pg_temp.q_orders
               FOR EACH ROW EXECUTE FUNCTION pgmq._write_through()""")
    assert not may(app, "DELETE FROM pg_temp.q_orders")
    assert db.state(message) == "ready"


def test_a_migration_keeps_functions_open_to_public_only_with_rights_per_queue(db, role):
    anyone = role(["SELECT ON ALL TABLES"])
    for per, is_open in (("queue", True), ("function", False)):
        db.run("SELECT pgrondo.set_pgmq_rights(%s)", per)
        db.run("GRANT EXECUTE ON ALL FUNCTIONS IN SCHEMA pgmq TO PUBLIC")
        install_ours(db)
        assert may(anyone, "metrics('orders')") == is_open


def test_pg_monitor_reads_the_metrics_and_no_message(db):
    send(db)
    for per in ("function", "queue"):
        db.run(f"RESET ROLE; SELECT pgrondo.set_pgmq_rights('{per}'); SET ROLE pg_monitor")
        assert db.column("SELECT queue_length FROM pgmq.metrics_all()") == [1]
        assert db.value("SELECT queue_length FROM pgmq.metrics('orders')") == 1
        assert not may(db, "read('orders', 0, 1)") and not may(db, "TABLE pgmq.q_orders")
