"""pgmq's own client on our schema, and the faults of pgmq that it must not have."""

import asyncio
import json
import os
import subprocess

import pgmq
import pytest
from conftest import install
from engine import Session, wait_until
from interleaving import prepared, stopped
from kit.server import private_server
from pgmq_setup import install_ours, pgrondo, template  # noqa: F401
from psycopg.conninfo import conninfo_to_dict
from ring import recycle, tally
from test_no_decay import buffers

pytestmark = pytest.mark.filterwarnings("ignore:list_queues")


@pytest.fixture
def mq(db):
    return db


def send(session, message=1):
    return session.value("SELECT pgmq.send('orders', to_jsonb(%s::int))", message)


def read(session, qty=1, vt=1000, function="read"):
    return session.column(f"SELECT msg_id FROM pgmq.{function}('orders', %s, %s)", vt, qty)


def listening(session):
    session.run('LISTEN "pgmq.q_orders.INSERT"; LISTEN fence')
    return session


def bells(listener, db):
    """How many have come so far: notifications arrive in the order of their commits."""
    db.run("NOTIFY fence")
    heard = []
    while "fence" not in heard:
        heard += [n.channel for n in listener.conn.notifies(timeout=60, stop_after=1)]
    return len(heard) - 1


def client_settings(url):
    given = conninfo_to_dict(url)
    return {
        "host": given["host"],
        "port": given["port"],
        "database": given["dbname"],
        "username": given["user"],
        "password": given.get("password", ""),
        "pool_size": 4,
        "init_extension": False,
    }


async def use_everything(client, done):
    await done(client.create_queue("mail"))
    await done(client.create_partitioned_queue("parts"))
    assert {q.queue_name for q in await done(client.list_queues())} == {"orders", "mail", "parts"}
    first = await done(client.send("mail", {"n": 1}, headers={"x-pgmq-group": "a"}))
    second, third = await done(client.send_batch("mail", [{"n": 2}, {"n": 3}]))
    await done(client.send("mail", {"n": 4}, delay=1000))
    got = await done(client.read("mail", vt=1000))
    assert (got.msg_id, got.read_ct, got.message) == (first, 1, {"n": 1})
    assert got.headers == {"x-pgmq-group": "a"}
    assert (await done(client.read("mail", conditional={"n": 3}))).msg_id == third
    await done(client.set_vt("mail", first, 0))
    polled = await done(client.read_with_poll("mail", qty=5))
    assert [m.msg_id for m in polled] == [first, second]
    await done(client.set_vt("mail", [first, second], 0))
    assert [m.msg_id for m in await done(client.read_grouped_rr("mail", qty=1))] == [first]
    assert await done(client.archive("mail", first))
    assert await done(client.delete_batch("mail", [third])) == [third]
    assert (await done(client.pop("mail"))).msg_id == second
    metrics = await done(client.metrics("mail"))
    assert (metrics.queue_length, metrics.total_messages) == (1, 4)
    await done(client.bind_topic("shop.#", "mail"))
    assert await done(client.send_topic("shop.paid", {"n": 5})) == 1
    await done(client.enable_notify("mail", 10))
    assert [t.throttle_interval_ms for t in await done(client.list_notify_throttles())] == [10]
    assert await done(client.purge("mail")) == 2
    assert await done(client.drop_queue("mail"))


def test_the_official_sync_client_works(mq, url):
    async def done(value):
        return value

    client = pgmq.PGMQueue(**client_settings(url))
    asyncio.run(use_everything(client, done))
    client.pool.close()


def test_the_official_async_client_works(mq, url):
    async def main():
        client = pgmq.AsyncPGMQueue(**client_settings(url))
        await client.init()
        await use_everything(client, lambda call: call)
        await client.pool.close()

    asyncio.run(main())


def test_consumers_start_at_once_beside_an_open_producer_and_block_no_other(mq, connect):
    mq.run("SELECT pgmq.enable_notify_insert('orders')")
    producer = connect()
    producer.run("BEGIN")
    send(producer)
    catalog = "SELECT max(xmin::text::bigint) FROM pg_class UNION SELECT count(*) FROM pg_trigger"
    before = mq.column(catalog)
    for _ in range(20):
        consumer = connect()
        consumer.run("SET lock_timeout = '1ms'; BEGIN")
        consumer.run("SELECT pgmq.create('orders'), pgmq.enable_notify_insert('orders')")
        assert read(consumer) == []
    mq.run("SET lock_timeout = '1ms'")
    send(mq)
    assert mq.column(catalog) == before
    mq.run("SELECT pgmq.create('another'), pgmq.enable_notify_insert('another')")


def test_notifications_survive_a_crash():
    with private_server() as server:
        install(server.url)
        db = Session(server.url)
        install_ours(db)
        db.run("SELECT pgmq.create('orders'), pgmq.enable_notify_insert('orders')")
        server.crash(db.pid)
        db, listener = Session(server.url), listening(Session(server.url))
        send(db)
        assert bells(listener, db) == 1


def test_with_no_worker_to_ring_late_every_send_rings(mq, connect):
    mq.run("SELECT pgmq.enable_notify_insert('orders', 3600000)")
    listener = listening(connect())
    send(mq)
    send(mq)
    assert bells(listener, mq) == 2


def test_a_throttled_bell_is_late_and_never_lost(mq, connect):
    mq.heartbeat(upkeep=True, lease="1h")
    mq.run("SELECT pgmq.enable_notify_insert('orders', 3600000)")
    listener, slow = listening(connect()), connect()
    end_window = "UPDATE pgmq._throttle SET last_notified_at = last_notified_at - interval '1 hour'"
    for _ in range(3):
        send(mq)
    assert 3500 < mq.call("fire_schedules") <= 3600
    assert bells(listener, mq) == 1
    mq.run(end_window)
    mq.call("fire_schedules")
    assert bells(listener, mq) == 1

    # This one is suppressed, and commits only after its window has closed.
    slow.run("BEGIN")
    send(slow)
    mq.run(end_window)
    assert mq.call("fire_schedules") < 1
    slow.run("COMMIT")
    mq.call("fire_schedules")
    assert bells(listener, mq) == 1
    mq.run(end_window)
    assert mq.call("fire_schedules") is None


def test_a_running_worker_rings_the_suppressed_bell(mq, connect, url):
    mq.run("SELECT pgmq.enable_notify_insert('orders', 1000)")
    listener = listening(connect())
    command = [os.environ["PGRONDO_BIN"], "--database-url", url, "run", "--poll", "off"]
    with subprocess.Popen([*command, "--exec", "--", "true"]) as worker:
        try:
            wait_until("the worker is up", lambda: mq.rows("SELECT 1 FROM pgrondo.workers"))
            wait_until("one is owed", lambda: send(mq) and mq.rows("TABLE pgmq._owed_bell"))
            wait_until("it is rung", lambda: not mq.rows("TABLE pgmq._owed_bell"))
        finally:
            worker.terminate()
    assert bells(listener, mq) >= 2


def test_a_reader_in_an_open_transaction_holds_only_its_own_message(mq, connect):
    ids = mq.column("SELECT pgmq.send_batch('orders', '{1, 2, 3}')")
    holder = connect()
    holder.run("BEGIN")
    assert read(holder) == ids[:1]
    assert read(mq, 5) == ids[1:]
    holder.run("ROLLBACK")
    assert read(mq, 5) == ids[:1]


def test_a_lapsed_message_goes_before_newer_ones(mq):
    ids = [send(mq) for _ in range(3)]
    assert read(mq, 2) == ids[:2]
    mq.run("SELECT pgmq.set_vt('orders', %s::bigint, 0)", ids[1])
    mq.run("SELECT pgmq.set_vt('orders', %s::bigint, 0)", ids[0])
    assert [read(mq) for _ in ids] == [[id] for id in ids]


@pytest.mark.parametrize("function", ["read_grouped", "read_grouped_rr", "read_grouped_head"])
def test_two_readers_never_share_a_group(mq, connect, function):
    grouped = "SELECT pgmq.send('orders', '1', jsonb_build_object('x-pgmq-group', %s::text))"
    a1, _, b1 = (mq.value(grouped, group) for group in "aab")
    holder = connect()
    holder.run("BEGIN")
    assert read(holder, function=function) == [a1]
    assert read(mq, 5, function=function) == [b1]


def test_a_delete_follows_a_message_that_a_reader_is_moving(mq, connect, background):
    message = send(mq)
    reader, deleter = connect(), connect()
    reader.run("BEGIN")
    read(reader)
    deleted = background(deleter.value, "SELECT pgmq.delete('orders', %s::bigint)", message)
    wait_until("the delete waits", lambda: mq.is_waiting(deleter))
    reader.run("COMMIT")
    assert deleted.result()


def test_the_archive_outlives_the_retention_and_the_tally_holds(mq):
    archived, hidden, waiting = (send(mq, n) for n in range(3))
    read(mq, 2)
    mq.run("SELECT pgmq.archive('orders', %s::bigint)", archived)
    recycle(mq)
    assert mq.rows("SELECT msg_id, read_ct, message FROM pgmq.a_orders") == [(archived, 1, 0)]
    assert mq.column("SELECT msg_id FROM pgmq.q_orders") == [hidden, waiting]
    assert tally(mq) == {"orders": (3, 1, 0, 0)}


def test_it_is_an_ordinary_queue_that_can_be_paused_and_worked(mq, url):
    message = send(mq, 42)
    mq.call("pause", "orders")
    assert read(mq) == []
    mq.call("resume", "orders")
    pgrondo(url, "run", "--queue", "orders", "--until-empty", "--exec", "--", "cat")
    assert mq.job(message).result.strip() == "42"
    assert mq.value("SELECT count(*) FROM pgmq.q_orders") == 0


def test_reads_do_not_slow_down_under_an_old_snapshot(mq, connect):
    def cost():
        costs = []
        for _ in range(9):
            message = send(mq)
            reading = buffers(mq, "SELECT * FROM pgmq.read('orders', 1000, 1)")
            costs.append(reading + buffers(mq, "SELECT pgmq.delete('orders', %s::bigint)", message))
        return sorted(costs)[4]

    def flow(size):
        mq.run("SELECT pgmq.send_batch('orders', array_fill('1'::jsonb, ARRAY[%s::int]))", size)
        mq.run("SELECT pgmq.delete('orders', %s::bigint[])", read(mq, size))

    flow(1000)
    fresh = cost()
    connect().run("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT pg_current_xact_id()")
    flow(10_000)
    assert cost() <= 2 * fresh


@pytest.mark.parametrize(
    "call",
    [
        "send('orders', '1', '-infinity'::timestamptz)",
        "send_batch('orders', '{1}', '-infinity'::timestamptz)",
        "set_vt('orders', (SELECT pgmq.send('orders', '1')), '-infinity'::timestamptz)",
    ],
)
def test_a_worker_can_run_a_message_that_has_always_been_visible(mq, call):
    mq.run(f"SELECT pgmq.{call}")
    assert len(mq.drain("orders")) == 1


def test_a_polling_read_of_an_empty_queue_keeps_no_shared_rate_limit_from_others(mq, connect):
    mq.call("set_rate_limit", "api", "1000/s")
    for queue in ("orders", "default"):
        mq.call("configure_queue", queue, {"rate_limits": ["api"]})
    poller, job = connect(), mq.enqueue()
    poll = "SELECT msg_id FROM pgmq.read_with_poll('orders', 1000, 1, 50)"
    with stopped(mq, poller, lambda: poller.column(poll), "pgmq._poll", "PERFORM pg_sleep") as read:
        assert mq.claim().ids == [job]
        message = send(mq)
    assert read.result() == [message]


def test_a_single_read_keeps_to_the_order_whatever_came_since_its_last_look(mq, connect):
    late, first = connect(), send(mq)
    assert read(mq) == [first]
    late.run("BEGIN")
    slow, quick = send(late), send(mq)
    assert [read(mq), read(mq)] == [[quick], []]
    late.run("COMMIT")
    assert read(mq) == [slow]

    newer = send(mq)
    mq.run("SELECT pgmq.set_vt('orders', %s::bigint, '2000-01-01'::timestamptz)", first)
    assert [read(mq), read(mq)] == [[first], [newer]]
    newer = send(mq)
    urgent = mq.enqueue(queue="orders", priority=1)
    assert [read(mq), read(mq), read(mq)] == [[urgent], [newer], []]


def test_single_reads_that_are_prepared_and_rolled_back_hide_nothing(mq):
    ids = [send(mq) for _ in range(3)]
    mq.run("BEGIN")
    assert [read(mq) for _ in ids] == [[id] for id in ids]
    with prepared(mq) as end:
        end("ROLLBACK")
    assert [read(mq) for _ in ids] == [[id] for id in ids]


def test_a_single_delete_leaves_the_same_history_as_any_other(mq):
    ids = [send(mq), send(mq)]
    read(mq, 2)
    mq.run("SELECT pgmq.delete('orders', %s::bigint) a, pgmq.delete('orders', ARRAY[%s])", *ids)
    sql = "SELECT attempt, outcome, started_at, retry_at, worker FROM pgrondo.attempts(%s)"
    assert mq.rows(sql, ids[0]) == mq.rows(sql, ids[1]) == [(1, "completed", None, None, None)]
    assert tally(mq) == {"orders": (2, 2, 0, 0)}


def test_doctor_says_that_nothing_prunes_until_upkeep_has_run(mq, url):
    def prunes():
        findings = json.loads(pgrondo(url, "doctor", "--json", check=False).stdout)
        return [(f["level"], f["fix"]) for f in findings if f["check"] == "prunes"]

    send(mq)
    mq.run("SELECT pgmq.pop('orders')")
    ((level, fix),) = prunes()
    assert level == "warning" and "pgrondo upkeep run" in fix
    pgrondo(url, "upkeep", "run")
    send(mq)
    mq.run("SELECT pgmq.pop('orders')")
    assert prunes() == [("ok", None)]
    mq.run("UPDATE pgrondo.tally_delta SET at = at - interval '2 hours'")
    assert prunes() == [(level, fix)]


def test_a_queue_that_clients_read_lacks_no_worker_but_can_be_behind(mq, url):
    def troubles():
        findings = json.loads(pgrondo(url, "doctor", "--json", check=False).stdout)
        return [f["level"] for f in findings if f["check"] == "workers"]

    message = send(mq)
    assert troubles() == ["ok"]
    assert "waits for a client" in mq.value("SELECT detail FROM pgrondo.explain(%s)", message)
    mq.run(f"SELECT pgmq.set_vt('orders', {message}, -3600)")
    assert troubles() == ["warning"]
    mq.run("DROP SCHEMA pgmq CASCADE")
    assert troubles() == ["problem"]


def test_an_archived_message_that_is_retried_can_be_archived_again(mq):
    message = send(mq)
    archive = "SELECT pgmq.archive('orders', %s::bigint)"
    assert mq.value(archive, message) and mq.call("retry", message)
    mq.run("UPDATE pgmq.q_orders SET message = '2' WHERE msg_id = %s", message)
    assert read(mq) == [message] and mq.value(archive, message)
    assert mq.column("SELECT msg_id FROM pgmq.a_orders") == [message]
    assert mq.column("SELECT message FROM pgmq.a_orders") == [2]
