"""pgmq's API on pgrondo beside pgmq itself, driven by pgbench."""

import re
import statistics
import subprocess
from contextlib import nullcontext

from .. import systems
from ..cell import Bench, Run
from ..database import Database
from ..driver import RunFailed

CONNECTIONS = 4
CALLS = ["send", "read", "delete"]
MESSAGE = "jsonb_build_object('pad', repeat('x', 90))"
FLOWS = {
    1: f"""SELECT pgmq.send('q', {MESSAGE});
SELECT coalesce(max(msg_id), 0) AS id FROM pgmq.read('q', 30, 1) \\gset
SELECT pgmq.delete('q', :id::bigint);""",
    100: f"""SELECT pgmq.send_batch('q', array_fill({MESSAGE}, ARRAY[100]));
SELECT coalesce(array_agg(msg_id), '{{}}') AS ids FROM pgmq.read('q', 30, 100) \\gset
SELECT pgmq.delete('q', :ids::bigint[]);""",
}


def install(system: str, bench: Bench, database: Database) -> None:
    if system == "pgmq":
        database.run((systems.PGMQ_SQL / "pgmq.sql").read_text())
    else:
        migrate = [str(bench.build.binary), "--database-url", database.url, "migrate", "--pgmq"]
        subprocess.check_output(migrate, env=systems.environment(bench.build))
    database.run("SELECT pgmq.create('q')")
    bench.server.checkpoint()


def measure(system: str, size: int, snapshot: bool, bench: Bench) -> Run:
    """Messages a second: through each call alone, and through all three in the last third."""
    seconds = max(round(bench.seconds(bench.snapshot_seconds if snapshot else 2)), 2)
    flags = f"-nrf - -c {CONNECTIONS} -M extended -P 1 -T {seconds}".split()
    with bench.server.fresh_database() as database:
        install(system, bench, database)
        with database.old_snapshot() if snapshot else nullcontext():
            command = [bench.pgbench, *flags, database.url]
            run = subprocess.run(command, input=FLOWS[size], text=True, capture_output=True)
    if run.returncode:
        raise RunFailed(run.stderr)
    latencies = re.findall(r"^\s+([\d.]+)\s.*SELECT", run.stdout, re.MULTILINE)
    rates = (CONNECTIONS * size * 1000 / float(ms) for ms in latencies)
    each_second = [float(tps) for tps in re.findall(r"([\d.]+) tps", run.stderr)]
    flow = size * statistics.mean(each_second[-max(1, seconds // 3) :])
    return Run(dict(zip(CALLS, rates, strict=True)) | {"flow": flow, "seconds": seconds})
