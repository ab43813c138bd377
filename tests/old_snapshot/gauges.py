"""What is measured in each window of time. CPU and memory come from Linux's /proc."""

import collections
import os
import re
import statistics
import time
from dataclasses import dataclass
from pathlib import Path
from typing import TextIO

from engine import Session
from kit.processes import children_of, descendants_of

MB = 1e6
# The ring's size is a sawtooth, whose peak one look in each window would miss.
LOOKS = 6
# The calls that run by the clock. Every other call is made for some job.
BACKGROUND = {"upkeep_step", "rescue", "heartbeat", "fire_schedules"}
SIZES = r"""
    SELECT CASE WHEN relname ~ '^(job|attempt)_\d+$' THEN 'ring' ELSE relname::text END,
           sum(pg_total_relation_size(oid))::bigint
    FROM pg_class WHERE relnamespace = 'pgrondo'::regnamespace AND relkind = 'r' GROUP BY 1"""


@dataclass
class Window:
    """Times are in ms and sizes in MB. `cpu` and the pages are for each job."""

    phase: str
    minute: float
    jobs: int
    rate: float
    p50: float
    p99: float
    cpu: float
    cores: float
    pages_by_call: dict[str, float]
    ring: float
    tables: dict[str, float]
    supervisor: float
    children: float
    backend: float

    @property
    def job_pages(self) -> float:
        return sum(self.pages_by_call.values()) - self.upkeep_pages

    @property
    def upkeep_pages(self) -> float:
        return sum(self.pages_by_call.get(call, 0) for call in BACKGROUND)

    @property
    def other_tables(self) -> float:
        return sum(self.tables.values())


def read_proc(pid: int, name: str) -> str:
    """Empty if the process has ended."""
    try:
        return Path(f"/proc/{pid}/{name}").read_text()
    except (FileNotFoundError, ProcessLookupError):
        return ""


def cpu_seconds(pid: int) -> float:
    """Of a process and its children, ended ones included."""
    stats = (read_proc(each, "stat").rpartition(")")[2] for each in (pid, *children_of(pid)))
    return sum(int(n) for stat in stats for n in stat.split()[11:15]) / os.sysconf("SC_CLK_TCK")


def private_mb(pids: list[int]) -> float:
    """Shared buffers are left out: a backend's share grows merely by touching them."""
    statuses = "".join(read_proc(pid, "status") for pid in pids)
    return sum(int(kb) for kb in re.findall(r"RssAnon:\s*(\d+)", statuses)) * 1024 / MB


class Gauges:
    def __init__(self, db: Session, server: int, supervisor: int, waits: TextIO) -> None:
        self.db, self.server, self.supervisor, self.waits = db, server, supervisor, waits
        self.began = time.monotonic()
        self.totals = self.read_totals()

    def read_totals(self) -> tuple[float, float, float, collections.Counter[str]]:
        pages: collections.Counter[str] = collections.Counter()
        sql = "SELECT query, shared_blks_hit + shared_blks_read FROM pg_stat_statements"
        for query, count in self.db.rows(sql):
            if call := re.search(r'pgrondo"?\.(\w+)\(', query):
                pages[call[1]] += count
        server = cpu_seconds(self.server)
        everything = server + cpu_seconds(self.supervisor) + time.process_time()
        return time.monotonic(), server, everything, pages

    def watch(self, phase: str, seconds: float) -> Window:
        began, server_before, everything_before, pages_before = self.totals
        ring = 0.0
        for look in range(1, LOOKS + 1):
            time.sleep(max(0, began + seconds * look / LOOKS - time.monotonic()))
            tables = {name: size / MB for name, size in self.db.rows(SIZES)}
            ring = max(ring, tables.pop("ring"))
        now, server, everything, pages = self.totals = self.read_totals()
        waits = [float(line) * 1000 for line in self.waits.readlines()]
        assert len(waits) > 1, f"no jobs started for {seconds:.0f} s"
        clients = "SELECT pid FROM pg_stat_activity WHERE backend_type = 'client backend'"
        return Window(
            phase=phase,
            minute=(now - self.began) / 60,
            jobs=len(waits),
            rate=len(waits) / (now - began),
            p50=statistics.median(waits),
            p99=statistics.quantiles(waits, n=100, method="inclusive")[98],
            cpu=(server - server_before) * 1000 / len(waits),
            cores=(everything - everything_before) / (now - began),
            pages_by_call={call: n / len(waits) for call, n in (pages - pages_before).items()},
            ring=ring,
            tables=tables,
            supervisor=private_mb([self.supervisor]),
            children=private_mb(descendants_of(self.supervisor)),
            backend=max(private_mb([pid]) for pid in self.db.column(clients)),
        )
