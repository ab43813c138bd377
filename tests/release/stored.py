"""A database as a release's users have it: made by that release's code, and kept as a dump."""

import contextlib
import re
import subprocess
from urllib.parse import urlsplit

import psycopg
from engine import Session, wait_until
from every_state import FAR, EveryState
from kit.database import scratch_database
from kit.programs import find_programs
from ring import recycle

ACCESSES = ("producer", "worker", "reader", "operator")
ROLES = ("owner", *ACCESSES, "pgmq")
PGMQ_QUEUES = ("orders", "Mixed_Case", "load")

TRACE = {"traceparent": "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01"}
EVERYDAY = {"max_attempts": 3, "timeout": "90s", "priority": 2, "meta": TRACE}
OPTIONS = [
    {},
    EVERYDAY,
    {"backoff": "2h", "priority": 5},
    {"expires_at": "2120-01-01T00:00:00Z"},
    {"key": "globex", "key_limit": 2},
    {"unique_key": "u", "unique_for": FAR},
    {"unique_key": "w", "unique_while": "waiting"},
]


def as_role(url, role):
    parts = urlsplit(url)
    return parts._replace(netloc=f"stored_{role}@{parts.hostname}:{parts.port}").geturl()


def session(url, role="owner"):
    return Session(as_role(url, role))


def pgrondo(binary, url, *args):
    """Runs a command as the owner, and returns what it printed."""
    command = [binary, "--database-url", as_role(url, "owner"), *args]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, f"pgrondo {' '.join(args)}: {done.stderr}"
    return done.stdout


@contextlib.contextmanager
def empty_database(server_url):
    """Its owner is no superuser. The roles stay, so the server must be a private one."""
    with scratch_database(server_url) as url:
        with psycopg.connect(url, autocommit=True) as admin:
            for role in ROLES:
                with contextlib.suppress(psycopg.errors.DuplicateObject):
                    admin.execute(f"CREATE ROLE stored_{role} LOGIN")
            admin.execute(f"GRANT CREATE ON DATABASE {admin.info.dbname} TO stored_owner")
        yield url


def install(binary, url):
    """The schemas, pgmq's queues, and the grants that the docs ask for."""
    pgrondo(binary, url, "migrate", "--pgmq")
    db = session(url)
    for access in ACCESSES:
        db.call("grant_access", f"stored_{access}", access)
    for queue in PGMQ_QUEUES:
        db.run("SELECT pgmq.create(%s)", queue)
    db.run(
        "GRANT USAGE ON SCHEMA pgmq TO stored_pgmq;"
        "GRANT EXECUTE ON ALL FUNCTIONS IN SCHEMA pgmq TO stored_pgmq;"
        "GRANT SELECT ON ALL TABLES IN SCHEMA pgmq TO stored_pgmq"
    )
    return db


def fill_features(db):
    """What EveryState leaves out. The first jobs outlive their segment, and are carried."""
    for options in OPTIONS:
        db.enqueue(queue="options", args={"text": "é😀\n"}, **options)
    db.enqueue(queue="options", delay=FAR, **EVERYDAY)
    recycle(db)
    assert db.value("SELECT count(*) FROM pgrondo.job_0") == len(OPTIONS) + 1
    db.enqueue_many(3, queue="options", **EVERYDAY)

    db.enqueue_many(3, queue="ended", **EVERYDAY)
    claim = db.claim(3, "ended")
    done, failed, dead = claim.ids
    db.call("save_progress", claim.lease, failed, {"fraction": 0.5, "checkpoint": {"page": 3}})
    db.call("signal", failed, "early", {"kept": True})
    db.finish(claim, [done], outcome="completed", result={"cents": 1200})
    db.finish(claim, [failed], outcome="failed", error="for now", delay=FAR)
    db.finish(claim, [dead], outcome="failed", error="order 7 is missing", fatal=True)
    db.enqueue(queue="ended", unique_key="counts", unique_for=FAR)
    db.drain("ended")

    db.call("set_rate_limit", "shared", "10/s", 5)
    db.call("configure_queue", "paused", {"rate": "600/m", "rate_limits": ["shared"]})
    db.call("pause", "paused", "for the upgrade", "ada")
    db.enqueue(queue="paused")


def fill_pgmq(db):
    db.run("SELECT pgmq.enable_notify_insert('orders', 250), pgmq.bind_topic('shop.#', 'orders')")
    db.run("SELECT pgmq.send('Mixed_Case', '1')")
    send = "SELECT pgmq.send('orders', %s, %s)"
    archived, deleted, *_ = (db.value(send, {"n": n}, {"from": "shop"}) for n in range(5))
    db.run("SELECT pgmq.archive('orders', %s::bigint)", archived)
    db.run("SELECT pgmq.delete('orders', %s::bigint)", deleted)
    # One message stays hidden, one was read and is visible again, and one was never read.
    hidden, again = db.column("SELECT msg_id FROM pgmq.read('orders', 3600, 2)")
    db.run("SELECT pgmq.set_vt('orders', %s::bigint, '2120-01-01Z'::timestamptz)", hidden)
    db.run("SELECT pgmq.set_vt('orders', %s::bigint, 0)", again)


def make(binary, server):
    """Returns the dump. It loads on the server's version of PostgreSQL and on later ones."""
    with empty_database(server.url) as url:
        db = install(binary, url)
        fill_features(db)
        # Nothing may lapse, however old the dump grows.
        db.call("configure", "retention", FAR)
        notes = EveryState(db).notes
        fill_pgmq(db)

        def is_counted():
            db.run("CALL pgrondo.maintain()")
            return db.rows("SELECT FROM pgrondo.tally_total WHERE queue = 'ended'")

        wait_until("upkeep has folded the counts", is_counted)
        db.run("CREATE SCHEMA test; CREATE TABLE test.notes (notes jsonb)")
        db.run("INSERT INTO test.notes VALUES (%s)", notes)
        options = ["--no-owner", "--schema=pgrondo", "--schema=pgmq", "--schema=test"]
        dump = subprocess.check_output([server.programs / "pg_dump", *options, url], text=True)
    # The headings only add bulk, and a psql from before 2025 would refuse \restrict.
    noise = r"^(--\n-- (Name:|Data for Name:|PostgreSQL database).*\n--\n|\\(un)?restrict .*\n)\n*"
    return re.sub(r"\n\n\n+(?=[A-Z])", "\n\n", re.sub(noise, "", dump, flags=re.M))


@contextlib.contextmanager
def loaded(release, server_url):
    """Yields the URL of a database that holds what the release stored."""
    with empty_database(server_url) as url:
        psql = [find_programs() / "psql", "-qX1", "-v", "ON_ERROR_STOP=1", as_role(url, "owner")]
        subprocess.run([*psql, "-f", release.database], check=True, stdout=subprocess.DEVNULL)
        yield url


def every_state(db):
    return EveryState(db, db.value("SELECT notes FROM test.notes"))
