"""Ten times the queues, schedules, parents or members take more transactions, not larger ones.

Each case makes work for one loop, at a size that about fills a step, and then at ten times that.
test_waiters_at_scale.py does the same for the loops that run inside a claim.
"""

import uuid

import pytest
from calling import Caller, child
from engine import Session
from kit.database import scratch_database
from ring import DAY, age, completed, maintain, seal

CASES = {}

# Locks on relations are left out: there are only so many tables.
LOCKS = """SELECT count(*) FROM pg_locks
           WHERE pid = pg_backend_pid() AND locktype NOT IN ('relation', 'virtualxid')"""


def case(size, call="upkeep_step"):
    """The function makes the work, and returns a query that says whether it is all done."""

    def register(make):
        CASES[make.__name__] = make, size, call
        return make

    return register


def enqueue_each(db, count, queue="'default'", **options):
    """The queue and the options are SQL expressions of the job's number, n."""
    pairs = ", ".join(f"'{name}', {value}" for name, value in options.items())
    job = f"'kind', 'k', 'queue', {queue}, 'options', jsonb_build_object({pairs})"
    return db.column(
        "SELECT id FROM pgrondo.enqueue_jobs((SELECT jsonb_agg(jsonb_build_object("
        f"{job})) FROM generate_series(1, {count}) n))"
    )


def none(rows):
    return f"SELECT NOT EXISTS (SELECT FROM pgrondo.{rows})"


@case(20)
def queues_with_rechecks_and_no_worker(db, count):
    enqueue_each(db, count, "'q' || n", key="'k'")
    db.call("_hurry_upkeep")
    return none("ready WHERE lane = 0")


@case(1100)
def queues_with_waiting_jobs(db, count):
    enqueue_each(db, count, "'q' || n")
    return f"SELECT count(*) = {count} FROM pgrondo.tally_total"


@case(600)
def queues_with_timers(db, count):
    db.run(
        "INSERT INTO pgrondo.timer (id, due, attempt, priority, segment, why, queue)"
        " SELECT n, 'infinity', 0, 3, 0, 'scheduled', 'q' || n FROM generate_series(1, %s) n",
        count,
    )
    db.run("UPDATE pgrondo.timer SET stamp = '900000000000' WHERE id = 1")
    return none("timer WHERE stamp = '900000000000'")


@case(60)
def queues_with_idle_keys(db, count):
    db.run(
        "INSERT INTO pgrondo.key_state SELECT n, NULL, NULL, true, 'q' || n, 'k', '{}', '{}', '{}'"
        " FROM generate_series(1, %s) n",
        count,
    )
    return none("key_state")


@case(250)
def unique_keys(db, count):
    enqueue_each(db, count, unique_key="n")
    db.drain()
    maintain(db)
    age(db, 61)
    return none("unique_key")


@case(2000)
def endings_to_count(db, count):
    db.run("INSERT INTO pgrondo.tally_delta (queue) SELECT 'q' FROM generate_series(1, %s)", count)
    return none("tally_delta")


@case(2000)
def old_minutes(db, count):
    db.run(
        "INSERT INTO pgrondo.tally_minute SELECT now() - interval '2 days', 'q' || n,"
        " 0, 0, 0, 0, 0, 0, 0, 0 FROM generate_series(1, %s) n",
        count,
    )
    return none("tally_minute")


@case(250)
def dead_jobs(db, count):
    db.enqueue_many(count)
    db.finish(db.claim(count), outcome="failed", error="no", fatal=True)
    maintain(db)
    db.call("configure", "dead_retention", "0s")
    return none("dead")


@case(17_000)
def live_jobs_in_an_old_segment(db, count):
    db.enqueue_many(count, delay="365d")
    maintain(db)
    db.run("UPDATE pgrondo.segment SET state = 'sealed', sealed_at = now() WHERE segment = 1")
    db.run("UPDATE pgrondo.segment SET state = 'open' WHERE segment = 2")
    db.run("UPDATE pgrondo.segment SET sealed_at = sealed_at - interval '2 days'")
    return "SELECT next_try_at > now() FROM pgrondo.segment WHERE segment = 1"


@case(2000)
def expired_jobs_beside_live_ones(db, count):
    completed(db, count)
    db.enqueue_many(count + 1)
    seal(db)
    return none("attempt_1")


@case(500)
def needed_parents_in_the_overflow_segment(db, count):
    child = db.enqueue(delay="365d")
    db.run(
        "INSERT INTO pgrondo.attempt_0 (block, mask, ended_at, attempt, final, outcome)"
        " SELECT n, 1, now() + n * interval '1 ms', 1, true, 'completed'"
        " FROM generate_series(1, %s) n",
        count + 1,
    )
    db.run(
        "INSERT INTO pgrondo.edge SELECT %s, n, 1, 1, 'default' FROM generate_series(1, %s) n",
        *(child, count),
    )
    db.run(f"UPDATE pgrondo.attempt_0 SET ended_at = ended_at - interval '{2 * DAY} seconds'")
    return f"SELECT count(*) = {count} FROM pgrondo.attempt_0"


@case(1100)
def tickets_from_another_cluster(db, count):
    db.run("SELECT pgrondo.enqueue('k') FROM generate_series(1, %s)", count)
    db.run("UPDATE pgrondo.ready SET stamp = '900000000000'")
    return none("ready WHERE stamp = '900000000000'")


@case(1100)
def children_of_a_cancelled_parent(db, count):
    parent = db.enqueue(delay="365d")
    db.enqueue_many(count, queue="children", after=[parent])
    maintain(db)
    db.call("cancel", parent)
    return none("blocked")


@case(1100)
def jobs_of_a_cancelled_caller(db, count):
    caller = Caller(db)
    caller.wait_for([child(delay="365d")] * count)
    maintain(db)
    db.call("cancel", caller.id)
    return none("timer")


@case(10_000)
def entries_in_the_feed_of_an_expired_job(db, count):
    db.run(
        "INSERT INTO pgrondo.attempt_0 (block, mask, ended_at, attempt, final, outcome)"
        " VALUES (0, 2, now() - interval '2 days', 1, true, 'completed')"
    )
    db.run(
        "INSERT INTO pgrondo.feed_entry SELECT 1, n, n, now(), 0, n, 'emit', '1'"
        " FROM generate_series(1, %s) n",
        count,
    )
    return none("feed_entry")


@case(60)
def queues_with_full_buckets_of_keys(db, count):
    db.run(
        "INSERT INTO pgrondo.key_bucket (version, idle_at, queue, key)"
        " SELECT 1, now() - interval '1 hour', 'q' || n, 'k' FROM generate_series(1, %s) n",
        count,
    )
    return none("key_bucket")


@case(1000)
def full_buckets_of_keys(db, count):
    db.run(
        "INSERT INTO pgrondo.key_bucket (version, idle_at, queue, key)"
        " SELECT 1, now() - interval '1 hour', 'q', n FROM generate_series(1, %s) n",
        count,
    )
    return none("key_bucket")


@case(2000)
def back_offs_that_have_passed(db, count):
    db.run(
        "INSERT INTO pgrondo.backed_off SELECT now(), 'q', n FROM generate_series(1, %s) n", count
    )
    return none("backed_off")


@case(20)
def queues_that_back_off(db, count):
    db.run("SELECT pgrondo.back_off('q' || n, '3600') FROM generate_series(1, %s) n", count)
    return none("ready WHERE NOT traits ? 'again'")


@case(200)
def subscriptions_that_an_app_has_dropped(db, count):
    names = [{"name": f"s{n}", "topic": "t", "kind": "k"} for n in range(count)]
    worker = uuid.uuid4()
    db.call("declare", worker, "shop", "code", {"subscriptions": names})
    db.run("SELECT pgrondo.heartbeat(%s)", worker)
    db.call("declare", db.worker, "shop", "code", {})
    db.heartbeat(lease="1h")
    db.run("DELETE FROM pgrondo.worker_declaration WHERE worker = %s", worker)
    return none("topic_subscriber")


@case(100)
def batches_that_have_expired(db, count):
    db.run("SELECT pgrondo.close_batch(pgrondo.create_batch()) FROM generate_series(1, %s)", count)
    maintain(db)
    age(db, DAY + 1)
    return none("batch")


@case(50, "fire_schedules")
def late_schedules(db, count):
    db.run(
        "SELECT pgrondo.set_schedule('s' || n, '@every 1h', 'k', '{}', 'q' || n,"
        " jsonb_build_object('missed', 'all')) FROM generate_series(1, %s) n",
        count,
    )
    db.run("UPDATE pgrondo.schedule SET next_at = next_at - interval '3 hours'")
    return none("schedule WHERE next_at < now() - interval '1 minute'")


def cost_of(db, call):
    """The buffers and the locks of one transaction, and whether it asks to be called again."""
    db.run("BEGIN")
    sql = f"SELECT set_config('test.wait', pgrondo.{call}()::text, true)"
    plan = db.value(f"EXPLAIN (ANALYZE, BUFFERS, FORMAT JSON) {sql}")[0]["Plan"]
    locks, wait = db.value(LOCKS), db.value("SELECT current_setting('test.wait')")
    db.run("COMMIT")
    return plan["Shared Hit Blocks"] + plan["Shared Read Blocks"], locks, wait == "0"


def largest_step(server_url, template, name, scale):
    make, size, call = CASES[name]
    with scratch_database(server_url, template) as url:
        db = Session(url)
        # The first call of a function reads the catalogs, which would hide a small loop's growth.
        maintain(db)
        done = make(db, size * scale)
        db.run("UPDATE pgrondo.upkeep SET folded_at = '-infinity'")
        db.run("SELECT set_config(pgrondo._session_setting('sweep'), '', false)")
        costs = [cost_of(db, call)]
        while costs[-1][2]:
            costs.append(cost_of(db, call))
            assert len(costs) < 5000, "it does not end"
        assert db.value(done), "it stopped with work left"
        return max(buffers for buffers, _, _ in costs), max(locks for _, locks, _ in costs)


@pytest.mark.parametrize("name", CASES)
def test_ten_times_the_work_makes_no_transaction_much_larger(server_url, template, name):
    small, large = (largest_step(server_url, template, name, scale) for scale in (1, 10))
    print(f"\n{name}: buffers {small[0]} -> {large[0]}, locks {small[1]} -> {large[1]}")
    assert large[0] <= 2.5 * small[0]
    assert large[1] <= 64


def test_queues_that_have_no_jobs_cost_upkeep_nothing(db):
    def cost_of_a_round():
        maintain(db)
        db.run("SELECT set_config(pgrondo._session_setting('sweep'), '', false)")
        return cost_of(db, "upkeep_step")

    cost_of_a_round()
    before, _, _ = cost_of_a_round()
    for table in ("tally_total (queue)", "queue (name)"):
        db.run(f"INSERT INTO pgrondo.{table} SELECT 'q' || n FROM generate_series(1, 5000) n")
    after, _, again = cost_of_a_round()
    assert after <= before + 10 and not again
