"""A job's feed: in order, with nothing skipped below its cap, and gone with the job."""

import pytest
import ring
from interleaving import impatient, refused, stopped, waiting
from psycopg.types.json import Jsonb
from steps_of_work import buffers

APPEND = """SELECT * FROM pgrondo.append_feed(
    %s::bigint[], %s::bigint[], %s::text[], %s::jsonb[], %s::int[])"""


@pytest.fixture
def writing(db):
    db.enqueue_many(2)
    return db.claim(2)


def append(db, writing, *values, job=1, type="emit", nths=None):
    n = len(values)
    return db.rows(APPEND, [writing.lease] * n, [job] * n, [type] * n, [*map(Jsonb, values)], nths)


def fill(db, writing, count, value="'1'", job=1):
    """Appends one value, an SQL expression, many times. Returns how many did not fit."""
    copies = ", ".join(f"array_fill({v}, '{{{count}}}')" for v in (
        f"{writing.lease}::bigint", f"{job}::bigint", "'emit'::text", f"({value})::jsonb"
    ))  # fmt: skip
    return db.value(f"SELECT count(*) FROM pgrondo.append_feed({copies}) WHERE status = 'full'")


def feed(db, job=1, after=0):
    return db.rows("SELECT seq, type, value FROM pgrondo.feed(%s, %s)", job, after)


def feeds(db, ids, afters):
    return db.rows("SELECT id, seq FROM pgrondo.feeds(%s::bigint[], %s::bigint[])", ids, afters)


def test_entries_are_numbered_for_each_job_across_its_attempts(db, writing):
    values = [Jsonb("a"), Jsonb({"level": "info"}), None, Jsonb(1), Jsonb(2), Jsonb(3)]
    leases, types = [writing.lease] * 5 + [0], ["emit", "log", "emit", "truncated", None, "emit"]
    assert db.rows(APPEND, leases, [1, 2, 1, 1, 1, 1], types, values, None) == [
        *((4, "refused"), (5, "refused"), (6, "stale"))
    ]
    db.finish(writing, outcome="failed", delay=0)
    assert append(db, writing, "late") == [(1, "stale")]
    append(db, db.claim(2), "b", type="output")
    assert feed(db) == [(1, "emit", "a"), (2, "emit", None), (3, "output", "b")]
    assert feed(db, after=2) == [(3, "output", "b")] and feed(db, 99) == []
    assert feeds(db, [2, 1, 99, 1], [0, 2, 0, 1]) == [(1, 2), (1, 3), (2, 1)]


def test_a_write_that_is_repeated_adds_nothing(db, writing):
    append(db, writing, "a", "b", nths=[1, 2])
    assert append(db, writing, "a", "b", "c", nths=[1, 2, 3]) == []
    db.finish(writing, outcome="released")
    append(db, db.claim(2), "d", nths=[1])
    assert [entry.value for entry in feed(db)] == [*"abcd"]


@pytest.mark.parametrize("verb", ["COMMIT", "ROLLBACK"])
def test_a_second_writer_cannot_get_ahead_of_one_that_has_not_committed(db, connect, writing, verb):
    first, second = connect(), connect()
    first.run("BEGIN")
    append(first, writing, "first")
    with waiting(db, second, lambda: append(second, writing, "second")) as written:
        assert feed(db) == []
        first.run(verb)
    assert written.result() == []
    values = ["first", "second"] if verb == "COMMIT" else ["second"]
    assert feed(db) == [(n, "emit", value) for n, value in enumerate(values, 1)]


def test_a_job_does_not_end_before_its_entries_are_visible(db, connect, writing):
    writer = connect()
    writer.run("BEGIN")
    append(writer, writing, "last")
    assert db.finish(writing, [1]) == {1: "locked"}


def test_a_handler_that_is_completing_its_job_holds_up_no_entry(db, connect, writing):
    handler = connect()
    handler.call("isolate", writing.lease, 1)
    handler.run("BEGIN")
    handler.call("complete", writing.lease, 1)
    assert append(impatient(db), writing, "during") == []
    handler.run("COMMIT")
    assert feed(db) == [(1, "emit", "during")]


def test_an_erase_waits_for_a_writer_that_has_not_seen_the_end(db, connect, writing):
    handler, writer, operator = connect(), connect(), connect()
    append(db, writing, "earlier"), append(db, writing, "another's", job=2)
    handler.call("isolate", writing.lease, 1)
    handler.run("BEGIN")
    handler.call("complete", writing.lease, 1)
    writer.run("BEGIN")
    append(writer, writing, "secret")
    handler.run("COMMIT"), operator.run("BEGIN")
    with waiting(db, operator, lambda: operator.call("erase", 1)):
        writer.run("COMMIT")
    assert append(impatient(db), writing, "late") == [(1, "stale")]
    operator.run("COMMIT")
    assert feed(db) == [] and len(feed(db, 2)) == 1


def test_a_writer_that_was_overtaken_by_an_erase_stores_nothing(db, connect, writing):
    writer = connect()
    with stopped(db, writer, lambda: append(writer, writing, "secret"), "append_feed") as written:
        db.finish(writing), db.call("erase", 1)
    assert written.result() == [(1, "stale")] and feed(db) == []


def test_a_feed_ends_with_a_marker_at_its_cap_of_entries(db, writing):
    append(db, writing, "first")
    db.run("UPDATE pgrondo.feed_entry SET seq = 99998")
    assert fill(db, writing, 5) == 3 and append(db, writing, "more") == [(1, "full")]
    assert feed(db, after=99_999) == [
        (100_000, "emit", 1),
        (100_001, "truncated", {"entries": 100_000, "bytes": 9}),
    ]


def test_a_large_entry_leaves_a_marker_and_many_reach_the_cap_of_bytes(db, writing):
    append(db, writing, "x" * 2**20, "next")
    assert feed(db) == [(1, "omitted", {"type": "emit", "bytes": 2**20 + 2}), (2, "emit", "next")]
    db.run("UPDATE pgrondo.feed_entry SET bytes = 61 << 20")
    assert fill(db, writing, 5, "to_jsonb(repeat('x', (1 << 20) - 2))") == 2
    assert append(db, writing, 1) == [(1, "full")]
    assert feed(db, after=5) == [(6, "truncated", {"entries": 5, "bytes": 64 * 2**20})]
    assert feeds(db, [1], [2]) == [(1, 3), (1, 4)]


def test_a_long_feed_costs_its_writer_and_its_followers_no_more_than_a_short_one(db, writing):
    def costs(length):
        write = f"append_feed(ARRAY[{writing.lease}::bigint], '{{1}}', '{{emit}}', '{{1}}')"
        return buffers(db, write), buffers(db, f"feeds('{{1}}', '{{{length}}}')")

    costs(0)
    short = costs(1)
    fill(db, writing, 20_000), append(db, writing, "other", job=2)
    assert all(a <= b + 10 for a, b in zip(costs(20_002), short, strict=True))
    assert feeds(db, [1, 2], [5, 0]) == [*((1, n) for n in range(6, 1006)), (2, 1)]


@pytest.mark.parametrize("reclaim", ["truncate", "delete"])
def test_a_feed_is_reclaimed_with_its_job(db, writing, reclaim):
    db.call("configure", "reclaim", reclaim)
    fill(db, writing, 10_500), append(db, writing, "stays", job=2)
    db.finish(writing, [1])
    ring.recycle(db), ring.maintain(db)
    assert feed(db) == [] and len(feed(db, 2)) == 1
    assert db.rows("SELECT FROM pgrondo.feed_sweep") == []


def test_arrays_of_different_lengths_are_refused(db):
    with refused("of the same length"):
        db.rows(APPEND, [1], [1], ["emit"], [], None)
    with refused("of the same length"):
        feeds(db, [1], [])
