"""Limits hold exactly across four worker processes, some of which are killed meanwhile.

Run as a program, this file is such a worker. Triggers log each start and stop, and each spending of
tokens, in its own transaction, so the log holds exactly what committed.
"""

import itertools
import os
import random
import signal
import subprocess
import sys
from collections import Counter, defaultdict

from engine import Session, wait_until
from kit.programs import ROOT

KEY_LIMITS = {"strict-1": 1, "strict-2": 1, "pair-1": 2, "pair-2": 2, "wide": 9, None: None}
JOBS_PER_KEY, CAP, RATE, BURST = 30, 7, 100, 5

LOG = """
CREATE TABLE log (n serial, tx xid8 DEFAULT pg_current_xact_id(), event text, id bigint, key text);
CREATE FUNCTION log() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO public.log (event, id, key)
    SELECT CASE TG_OP WHEN 'INSERT' THEN 'start' ELSE 'stop' END, id,
           coalesce(NEW.traits, OLD.traits) ->> 'key'
    FROM pgrondo._ids(coalesce(NEW.block, OLD.block),
                      coalesce(NEW.mask, 0) # coalesce(OLD.mask, 0));
    RETURN NULL;
END $$;
CREATE TRIGGER log AFTER INSERT OR UPDATE OR DELETE ON pgrondo.running
FOR EACH ROW EXECUTE FUNCTION log();

CREATE TABLE debit (tx xid8 DEFAULT pg_current_xact_id(), at timestamptz);
CREATE FUNCTION debit() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO public.debit (at) SELECT NEW.counted_at WHERE NEW.tokens IS NOT NULL;
    RETURN NULL;
END $$;
CREATE TRIGGER debit AFTER INSERT ON pgrondo.bucket FOR EACH ROW EXECUTE FUNCTION debit();
"""


def work(url, name):
    db = Session(url)
    db.worker = name
    while True:
        claim = db.claim(random.randint(1, 4))
        db.run("SELECT pg_sleep(0.003)")
        for job in claim.ids:
            if db.run("DELETE FROM deadly WHERE id = %s", job).rowcount:
                signal.raise_signal(signal.SIGKILL)
            outcome = random.choice(["completed"] * 6 + ["failed", "released"])
            assert db.finish(claim, [job], outcome=outcome) == {}


def run_fleet(db, url):
    """Runs every job, replacing each worker that dies. Returns how many did."""
    workers, names = {}, itertools.count()
    env = os.environ | {"PYTHONPATH": str(ROOT / "tests")}

    def all_done():
        for name in [name for name, worker in workers.items() if worker.poll() is not None]:
            assert workers.pop(name).returncode == -signal.SIGKILL
            db.run("SELECT pgrondo.heartbeat(%s, '{}', %s)", name, {"lease": 0})
            assert db.call("rescue") > 0
        while len(workers) < 4:
            name = f"{next(names):032x}"
            workers[name] = subprocess.Popen([sys.executable, __file__, url, name], env=env)
        return db.value("SELECT live = 0 FROM pgrondo.tally")

    try:
        wait_until("every job has ended", all_done)
    finally:
        for worker in workers.values():
            worker.kill()
            worker.wait()
    return next(names) - 4


def test_limits_hold_while_workers_are_killed(db, url):
    db.run(LOG)
    db.call("configure_queue", "default", {"max_running": CAP, "rate": f"{RATE}/s", "burst": BURST})
    ids = {
        key: db.enqueue_many(JOBS_PER_KEY, key=key, key_limit=limit, backoff="1ms")
        for key, limit in KEY_LIMITS.items()
    }
    deadly = [ids["strict-1"][3], ids["pair-1"][10], ids[None][20]]
    db.run("CREATE TABLE deadly (id bigint)")
    db.run("INSERT INTO deadly SELECT unnest(%s::bigint[])", deadly)
    assert run_fleet(db, url) == len(deadly)
    assert db.value("SELECT completed FROM pgrondo.tally") == JOBS_PER_KEY * len(ids)

    running, order, peak = Counter(), defaultdict(list), 0
    for entry in db.rows("SELECT * FROM log ORDER BY n"):
        running[entry.key] += 1 if entry.event == "start" else -1
        order[entry.key].append(entry.id)
        peak = max(peak, running.total())
        assert running[entry.key] <= (KEY_LIMITS[entry.key] or CAP)
    assert 1 < peak <= CAP
    assert [order[key] == sorted(order[key]) for key in ("strict-1", "strict-2")] == [True, True]

    sql = "SELECT at FROM log LEFT JOIN debit USING (tx) WHERE event = 'start' ORDER BY at"
    for (i, first), (j, last) in itertools.combinations(enumerate(db.column(sql)), 2):
        assert j - i + 1 <= BURST + RATE * (last - first).total_seconds() + 1e-6


if __name__ == "__main__":
    work(*sys.argv[1:])
