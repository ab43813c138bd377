"""Clients that go past pgmq's functions: to its catalog, and to the tables q_<name>."""

import psycopg
import pytest
from interleaving import impatient, waiting
from pgmq_setup import template  # noqa: F401
from test_pgmq import bells, listening, read, send

HAS_TRIGGER = """SELECT EXISTS (
    SELECT FROM pg_trigger WHERE tgrelid = 'pgmq.q_orders'::regclass AND tgenabled = 'O'
      AND tgname = 'trigger_notify_queue_insert_listeners'
      AND tgfoid = 'pgmq.notify_queue_listeners()'::regprocedure)"""
INSERT = "INSERT INTO pgmq.q_orders (vt, message) VALUES (now(), '1'::json) RETURNING msg_id"
# How pgflow moves the times of several messages, and how the older Rust client reads.
SET_TIMES = """
    WITH given (id, seconds) AS (SELECT unnest(%s::bigint[]), unnest(%s::int[]))
    UPDATE pgmq.q_orders q SET vt = clock_timestamp() + make_interval(secs => seconds),
                               read_ct = read_ct
    FROM given WHERE q.msg_id = given.id RETURNING q.msg_id"""
OWN_READ = """
    WITH next AS (SELECT msg_id FROM pgmq.q_orders WHERE vt <= clock_timestamp()
                  ORDER BY msg_id LIMIT 1 FOR UPDATE SKIP LOCKED)
    UPDATE pgmq.q_orders q SET vt = clock_timestamp() + '1h', read_ct = read_ct + 1
    FROM next WHERE q.msg_id = next.msg_id RETURNING q.msg_id, q.read_ct"""


def start_consumer(session):
    """As thesis-php does."""
    session.run("BEGIN; SELECT pgmq.acquire_queue_lock('orders')")
    if not session.value(HAS_TRIGGER):
        session.run("SELECT pgmq.enable_notify_insert('orders', 0)")


@pytest.mark.parametrize("produce", [send, lambda session: session.value(INSERT)])
def test_a_consumer_that_looks_for_the_trigger_starts_and_is_woken(db, connect, produce):
    producer, consumer = connect(), listening(impatient(connect()))
    producer.run("BEGIN")
    produce(producer)
    start_consumer(consumer)
    produce(impatient(db))
    consumer.run("COMMIT")
    producer.run("COMMIT")
    produce(db)
    assert bells(consumer, db) == 1

    start_consumer(consumer)
    consumer.run("COMMIT")
    assert db.value(HAS_TRIGGER)
    db.run("SELECT pgmq.disable_notify_insert('orders')")
    assert not db.value(HAS_TRIGGER)


def test_rows_can_be_inserted_changed_and_deleted(db):
    first, second, third = db.value(INSERT), send(db, 2), db.enqueue_many(3, queue="orders")[1]
    assert db.rows(OWN_READ) == [(first, 1)]
    assert sorted(db.column(SET_TIMES, [first, second], [0, 1000])) == [first, second]
    change = "UPDATE pgmq.q_orders SET message = NULL, headers = '[1]' WHERE msg_id = %s"
    assert db.run(change, first).rowcount == 1
    got = db.rows("SELECT msg_id, read_ct, message, headers FROM pgmq.read('orders', 1000, 1)")
    assert got == [(first, 2, None, [1])]
    delete = "DELETE FROM pgmq.q_orders WHERE msg_id = ANY (%s::bigint[]) RETURNING msg_id"
    assert sorted(db.column(delete, [first, third, 10**9])) == [first, third]
    assert read(db, 9) == [third - 1, third + 1]
    assert db.run("DELETE FROM pgmq.q_orders").rowcount == 3
    assert db.rows("SELECT enqueued, completed FROM pgrondo.tally") == [(5, 5)]


@pytest.mark.parametrize(
    ("statement", "error"),
    [
        ("INSERT INTO pgmq.q_orders (message) VALUES ('1')", 'null value in column "vt"'),
        ("INSERT INTO pgmq.q_orders (msg_id, vt) VALUES (1, now())", 'column "msg_id"'),
        ("UPDATE pgmq.q_orders SET enqueued_at = 'epoch'", 'column "enqueued_at"'),
    ],
)
def test_a_write_that_cannot_be_kept_is_refused(db, statement, error):
    message = send(db)
    with pytest.raises(psycopg.Error, match=error):
        db.run(statement)
    assert read(db, 9) == [message]


def test_two_clients_that_read_by_update_never_share_a_message(db, connect):
    message, rival = send(db), connect()
    db.run("BEGIN")
    assert db.rows(OWN_READ) == [(message, 1)]
    with waiting(connect(), rival, lambda: rival.rows(OWN_READ)) as second:
        db.run("COMMIT")
    assert second.result() == []
    assert db.rows("SELECT read_ct, vt > now() FROM pgmq.q_orders") == [(1, True)]


@pytest.mark.parametrize("statistics", ["none", "fresh"])
def test_a_write_by_id_costs_only_its_rows(db, statistics):
    def fill(size):
        sql = "SELECT pgmq.send_batch('orders', array_fill('1'::jsonb, ARRAY[%s::int]), %s)"
        return db.column(sql, size, 0)[-2:] + db.column(sql, size, 1000)[-2:]

    def rows_read(sql, *params):
        counts = """SELECT sum(pg_stat_get_xact_tuples_returned(oid)) FROM pg_class
                    WHERE relnamespace = 'pgrondo'::regnamespace"""
        db.run("BEGIN")
        before = db.value(counts)
        assert db.run(sql, *params).rowcount > 0
        rows = db.value(counts) - before
        db.run("ROLLBACK")
        return rows

    ids = fill(4000)
    if statistics == "fresh":
        db.run("ANALYZE pgrondo.ready, pgrondo.timer, pgrondo.job_1")
    costs = [
        rows_read("UPDATE pgmq.q_orders SET vt = now() WHERE msg_id = %s", ids[0]),
        rows_read("DELETE FROM pgmq.q_orders WHERE msg_id = ANY (%s::bigint[])", ids),
        rows_read(SET_TIMES, ids, [0] * 4),
    ]
    assert max(costs) < 1000, costs
