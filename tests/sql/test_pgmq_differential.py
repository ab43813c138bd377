"""The same calls go to pgmq itself and to ours. The answers must agree, up to ids and times."""

import datetime
import json
import os
import random

import psycopg
import pytest
from engine import Session
from kit.database import scratch_database
from pgmq_setup import install_original, install_ours

SEEDS = range(int(os.environ.get("PGRONDO_SEEDS", "4")))
QUEUES = ["a", "a", "a", "Big-b", "c c"]
KEYS = ["x", "x.y", "x.y.z", "y.z", "", ".x", "x.", "x..y", "x y", "x.*", "k" * 256]
PATTERNS = ["#", "x.*", "x.#", "#.z", "*.y.*", "x*", "", "**", "##", "*#", "x.", ".x", "x/y"]


@pytest.fixture
def both(db, server_url):
    install_ours(db)
    with scratch_database(server_url) as url:
        original = Session(url)
        install_original(original)
        yield original, db


def test_every_public_function_and_relation_has_the_same_shape(both):
    functions = """
        SELECT proname, pg_get_function_arguments(oid), pg_get_function_result(oid) FROM pg_proc
        WHERE pronamespace = 'pgmq'::regnamespace AND left(proname, 1) <> '_'
          AND prorettype <> 'trigger'::regtype"""
    columns = """
        SELECT relname, attnum, attname, atttypid::regtype::text
        FROM pg_class c JOIN pg_attribute ON attrelid = c.oid AND attnum > 0
        WHERE relnamespace = 'pgmq'::regnamespace AND relkind IN ('r', 'v', 'c')
          AND left(relname, 1) <> '_'"""
    for session in both:
        session.run("SELECT pgmq.create('orders')")
    for query in (functions, columns):
        theirs, ours = (sorted(session.rows(query)) for session in both)
        assert ours == theirs


def literal(value):
    return "NULL::jsonb" if value is None else f"'{json.dumps(value)}'::jsonb"


class Side:
    """Numbers each queue's messages in the order they were sent, as a fresh pgmq does."""

    def __init__(self, session):
        self.session, self.ids = session, {}

    def real(self, queue, number):
        ids = self.ids.get(queue, [])
        return ids[number] if number < len(ids) else 10**9 + number

    def number(self, queue, real):
        ids = self.ids.setdefault(queue, [])
        if real not in ids:
            ids.append(real)
        return ids.index(real)

    def call(self, queue, sql, numbers):
        ids = ", ".join(str(self.real(queue, number)) for number in numbers)
        try:
            rows = self.session.rows("SELECT * FROM pgmq." + sql.replace("IDS", ids))
        except psycopg.Error as error:
            return error.sqlstate, error.diag.message_primary
        if sql.startswith("drop_queue"):
            self.ids.pop(queue, None)
        if sql.startswith("send_topic"):
            # It reports no ids.
            for name in self.session.column("SELECT queue_name FROM pgmq.meta"):
                for real in self.session.column(f'SELECT msg_id FROM pgmq."q_{name.lower()}"'):
                    self.number(name, real)
        answer = [self.plain(queue, row) for row in rows]
        ordered = sql.startswith(("send", "read_grouped_rr", "list_topic"))
        return answer if ordered else sorted(answer, key=repr)

    def plain(self, queue, row):
        now = datetime.datetime.now(datetime.UTC)
        values = row._asdict()
        for name, value in values.items():
            is_id = name in ("msg_id", "send", "send_batch", "delete", "archive")
            if is_id and not isinstance(value, bool):
                values[name] = self.number(values.get("queue_name", queue), value)
            elif isinstance(value, datetime.datetime):
                values[name] = "future" if value > now else "past"
            elif name.endswith("age_sec"):
                values[name] = value is not None
        return values


def random_call(dice, queue, sent):
    def message():
        return literal(dice.choice([{"n": dice.randrange(3)}, {"n": 1, "m": [2]}, 7, "s", None]))

    def headers():
        return literal(dice.choice([{"x-pgmq-group": dice.choice("ABC")}] * 4 + [None, [1], {}]))

    def array(item, size):
        return f"ARRAY[{', '.join(item() for _ in range(size))}]::jsonb[]"

    q, size = f"'{queue}'", dice.randrange(5)
    vt, qty = dice.choice([0, 0, -5, 1000]), dice.choice([0, 1, 1, 2, 3, 20, -1, "NULL"])
    delay = dice.choice(["", "", "", ", 1000", ", 0", ", now() + interval '1 hour'"])
    key, pattern = f"'{dice.choice(KEYS)}'", f"'{dice.choice(PATTERNS)}'"
    ids = dice.choice(["ARRAY[IDS]::bigint[]", "(ARRAY[IDS]::bigint[])[1]"])
    mismatch = dice.random() < 0.1
    calls = {
        f"create({q})": 4,
        f"create_unlogged({q})": 0.3,
        f"drop_queue({q})": 0.3,
        f"purge_queue({q})": 0.3,
        f"send({q}, {message()}{delay})": 4,
        f"send({q}, {message()}, {headers()}{delay})": 8,
        f"send_batch({q}, {array(message, size)}{delay})": 2,
        f"send_batch({q}, {array(message, size)}, {array(headers, size + mismatch)}{delay})": 5,
        f"read({q}, {vt}, {qty})": 8,
        f"read({q}, {vt}, {qty}, {literal({'n': dice.randrange(3)})})": 3,
        f"read_grouped({q}, {vt}, {dice.randrange(1, 6)})": 3,
        f"read_grouped_rr({q}, {vt}, {dice.randrange(1, 6)})": 3,
        f"read_grouped_head({q}, {vt}, {dice.randrange(1, 6)})": 3,
        f"pop({q}, {dice.randrange(3)})": 2,
        f"set_vt({q}, {ids}, {vt})": 5,
        f"delete({q}, {ids})": 3,
        f"archive({q}, {ids})": 3,
        f'"q_{queue.lower()}"': 2,
        f'"a_{queue.lower()}"': 1,
        f"metrics({q})": 2,
        "metrics_all()": 0.5,
        "list_queues()": 0.5,
        f"bind_topic({pattern}, {q})": 2,
        f"unbind_topic({pattern}, {q})": 0.5,
        f"list_topic_bindings({q})": 0.5,
        f"test_routing({key})": 1,
        f"send_topic({key}, {message()})": 1,
        f"send_batch_topic({key}, {array(message, size)}{delay})": 1,
        f"enable_notify_insert({q}, {dice.choice([0, 100, -1])})": 1,
        f"update_notify_insert({q}, {dice.choice([5, -1])})": 0.5,
        f"disable_notify_insert({q})": 0.3,
        "list_notify_insert_throttles()": 0.5,
    }
    (sql,) = dice.choices(list(calls), list(calls.values()))
    return sql, [dice.randrange(max(0, sent - 12), sent + 2) for _ in range(size + 1)]


@pytest.mark.parametrize("seed", SEEDS)
def test_random_calls_get_the_same_answers(both, seed):
    dice = random.Random(seed)
    theirs, ours = (Side(session) for session in both)
    answered = 0
    for step in range(500):
        queue = dice.choice(QUEUES)
        sql, numbers = random_call(dice, queue, len(theirs.ids.get(queue, [])))
        expected = theirs.call(queue, sql, numbers)
        assert ours.call(queue, sql, numbers) == expected, (step, sql, numbers)
        answered += isinstance(expected, list) and bool(expected)
    assert answered > 200


@pytest.mark.parametrize(
    "call",
    [
        "create('a$')",
        "create(NULL)",
        "create(repeat('x', 48))",
        "send('a--b', '1')",
        "send(NULL, '1')",
        "send('a', '1', NULL::int)",
        "read('a', NULL, 1)",
        "send_batch('a', NULL)",
        "send_topic('x', '1', -1)",
        "bind_topic('x', NULL)",
        "enable_notify_insert('a', NULL)",
        "create_fifo_index('missing')",
    ],
)
def test_bad_calls_get_the_same_errors(both, call):
    for session in both:
        session.run("SELECT pgmq.create('a'), pgmq.send('a', '1')")
    theirs, ours = (Side(session).call("a", call, []) for session in both)
    assert isinstance(theirs, tuple)
    assert ours == theirs
