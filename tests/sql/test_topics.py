"""Publishing to the subscriptions of a topic."""

import itertools

import pytest
from interleaving import impatient, refused
from psycopg.types.json import Jsonb
from shortcuts import end
from steps_of_work import buffers


def subscribe(db, name, topic="order.paid", queue="default", **options):
    return db.call("subscribe", name, topic, name, queue, options)


def publish(db, topic="order.paid", payload=None, **options):
    return db.call("publish", topic, Jsonb(payload or {}), options)


@pytest.mark.parametrize("more", [{}, {"notify": True}], ids=["ordinary", "general"])
def test_each_subscriber_gets_a_job_of_its_own(db, more):
    subscribe(db, "mail", queue="a", timeout="1m", priority=4, meta={"a": 1, "b": 1})
    subscribe(db, "audit", "#")
    subscribe(db, "other", "order.sent")
    audit, mail = publish(db, payload={"n": 7}, priority=2, meta={"b": 2, "topic": "x"}, **more)
    jobs = [db.job(job) for job in (audit, mail)]
    assert [(job.kind, job.queue, job.args, job.options, job.meta) for job in jobs] == [
        ("audit", "default", {"n": 7}, {"priority": 2}, {"b": 2, "topic": "order.paid"}),
        (
            *("mail", "a", {"n": 7}, {"priority": 2, "timeout": 60}),
            {"a": 1, "b": 2, "topic": "order.paid"},
        ),
    ]
    sql = "SELECT lane, traits FROM pgrondo.ready ORDER BY first_id"
    assert db.rows(sql) == [(2, None), (2, {"timeout": 60})]
    end(db, mail, "a", outcome="failed")
    assert db.drain() == [audit]


def test_it_commits_with_its_transaction_and_wakes_each_queue(db, connect):
    assert publish(db) == []
    sleeper = connect()
    for queue in "ab":
        subscribe(db, queue, queue=queue)
        sleeper.run(f"LISTEN {db.call('doorbell', queue)}")
        sleeper.call("fall_asleep", queue)
    db.run("BEGIN")
    publish(db)
    db.run("ROLLBACK")
    ids = publish(db)
    assert len(list(sleeper.conn.notifies(timeout=60, stop_after=2))) == 2
    assert db.drain("a") + db.drain("b") == ids


def matches(pattern, words):
    if not pattern:
        return not words
    if pattern[0] == "#":
        return any(matches(pattern[1:], words[n:]) for n in range(len(words) + 1))
    return bool(words) and pattern[0] in ("*", words[0]) and matches(pattern[1:], words[1:])


def test_every_short_pattern_matches_the_topics_that_it_should(db):
    def spelled(words):
        return [list(p) for n in (1, 2, 3) for p in itertools.product(words, repeat=n)]

    odd = "a+(é\\[$"
    patterns = spelled(["a", odd, "*", "#"])
    for pattern in patterns:
        subscribe(db, ".".join(pattern), ".".join(pattern))
    for words in spelled(["a", "aa", odd]):
        sql = "SELECT kind FROM pgrondo.jobs WHERE id = ANY (%s::bigint[])"
        told = db.column(sql, publish(db, ".".join(words)))
        assert sorted(told) == sorted(".".join(p) for p in patterns if matches(p, words))


def test_it_combines_with_the_other_options(db):
    subscribe(db, "index", delay="1h", unique_key="all")
    subscribe(db, "sync")
    batch, parent = db.call("create_batch"), db.enqueue(queue="parents")
    index, sync = publish(db, key="acme", batch=batch, after=[parent])
    assert publish(db, payload={"large": "x" * 99_999})[0] == index
    assert (db.job(sync).key, db.job(sync).batch, db.state(sync)) == ("acme", batch, "blocked")
    for job in publish(db, run_at="2999-01-01T12:00:00Z", unique_key="one"):
        assert db.job(job).run_at.year == 2999


def test_saving_again_writes_nothing_and_a_change_or_removal_holds_at_once(db, connect):
    assert subscribe(db, "mail", timeout="1m")
    other = connect()
    other.run("BEGIN")
    assert subscribe(other, "mail", "order.*", "mail")
    assert not subscribe(impatient(db), "mail", timeout="1m")
    assert (len(publish(db)), publish(db, "order.sent")) == (1, [])
    other.run("COMMIT")
    assert db.job(publish(db, "order.sent")[0]).queue == "mail"
    row = ("mail", "order.*", "mail", "mail", {}, None)
    assert db.rows("SELECT * FROM pgrondo.topic_subscriptions") == [row]
    assert (db.call("unsubscribe", "mail"), db.call("unsubscribe", "mail")) == (True, False)
    assert publish(db) == []


def test_serializable_publishers_do_not_fail_each_other(db, connect):
    subscribe(db, "mail")
    sessions = [connect(), connect()]
    for session in sessions:
        session.run("BEGIN ISOLATION LEVEL SERIALIZABLE")
    ids = [publish(impatient(session))[0] for session in sessions * 2]
    for session in sessions:
        session.run("COMMIT")
    assert sorted(db.drain()) == ids


def test_other_topics_cost_a_publish_nothing_up_to_the_limit(db):
    def cost():
        return min(buffers(db, "publish('order.paid')") for _ in range(3))

    subscribe(db, "mail")
    alone = cost()
    db.run(
        """INSERT INTO pgrondo.topic_subscriber
           SELECT n, topic, pgrondo._stem(topic), NULL, 'k', 'default', '{}', '{}'
           FROM generate_series(1, 9999) n, concat('order.', n) topic"""
    )
    assert cost() <= 2 * alone
    with refused("10000 subscriptions already"):
        subscribe(db, "one more")
    assert subscribe(db, "mail", "order.sent")


def test_a_publish_compiles_no_pattern_that_has_a_word_which_its_topic_lacks(db):
    subscribe(db, "mail", "order.*.paid"), subscribe(db, "other", "order.*.sent")
    db.run("UPDATE pgrondo.topic_subscriber SET pattern = '(' WHERE name = 'other'")
    assert len(publish(db, "order.eu.paid")) == 1


def test_bad_input_is_refused_with_its_cause(db):
    for topic, cause in [
        *[(topic, "is empty") for topic in ("", None)],
        *[(topic, "has an empty word") for topic in ("a..b", ".a", "a.")],
        *[(topic, "has a space or a control character") for topic in ("a b", "a\n")],
        ("a" * 256, "the limit is 255"),
    ]:
        with refused(cause):
            publish(db, topic)
        with refused(cause):
            subscribe(db, "s", topic)
    for call, cause in [
        (lambda: publish(db, "order.*"), "which only a subscription may"),
        (lambda: publish(db, priorty=1), 'did you mean "priority"'),
        (lambda: subscribe(db, "s", "order*"), "not a whole word"),
        (lambda: subscribe(db, "s", "a.##"), "not a whole word"),
        (lambda: subscribe(db, ""), "the subscription's name is empty"),
        (lambda: subscribe(db, "s", queue=""), "the queue is empty"),
        (lambda: subscribe(db, "s", cost=0), "cost must be"),
        (lambda: subscribe(db, "s", batch=1), "cannot be given to a subscription"),
    ]:
        with refused(cause):
            call()
    with refused("too large for a payload"):
        db.run("SELECT pgrondo.publish('a', to_jsonb(repeat('x', 33 * 1024 * 1024)))")


@pytest.mark.parametrize(
    ("own", "given"), list(itertools.product(["max_attempts", "step_attempts"], repeat=2))
)
def test_the_publishers_attempts_outrank_the_subscriptions(db, own, given):
    subscribe(db, "mail", **{own: 7})
    (usual,), (once,) = publish(db), publish(db, **{given: 1})
    db.finish(db.claim(2), outcome="failed")
    assert (db.state(usual), db.state(once)) == ("retrying", "dead")
