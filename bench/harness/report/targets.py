"""pgrondo's targets. Each ratio is of two figures from one run of one cell."""

from collections.abc import Callable
from functools import partial

from ..results import Results
from ..systems import PEERS
from .figures import Missing, figure, label, markdown, number

UNITS = {
    "per_s": "jobs/s",
    "p50_ms": "ms",
    "p99_ms": "ms",
    "wal_bytes": "bytes",
    "tx_per_s": "a second",
    "peak_mb": "MB",
}
BEST = "the best peer"

# What was measured, and whether it meets the target.
Check = Callable[[Results], tuple[str, bool]]


def ratio(cell: str, ours: str, other: str, bound: float, name: str = "per_s") -> Check:
    """A rate must reach the bound, and a cost must stay within it."""
    is_rate = name == "per_s"

    def check(results: Results) -> tuple[str, bool]:
        of = partial(figure, results, cell, name=name)
        rival = (max if is_rate else min)(PEERS, key=of) if other == BEST else other
        measured = of(ours) / of(rival)
        whose = f" for {label(rival)}" if rival in (*PEERS, "floor") else ""
        figures = f"{number(of(ours))} {UNITS[name]} against {number(of(rival))}{whose}"
        return f"**{measured:.2f}**: {figures}", measured >= bound if is_rate else measured <= bound

    return check


def under(cell: str, side: str, name: str, bound: float) -> Check:
    def check(results: Results) -> tuple[str, bool]:
        value = figure(results, cell, side, name)
        return f"**{number(value)}** {UNITS[name]}", value < bound

    return check


def lasting(side: str, bound: float) -> Check:
    """The mean of a long run can hide a decline, so its end is shown too."""
    cell, held = "old-snapshot-long", f"{side}-snapshot"

    def check(results: Results) -> tuple[str, bool]:
        text, met = ratio(cell, held, side, bound)(results)
        of = partial(figure, results, cell, held)
        end = f"{number(of('last_per_s'))} in the last {of('window_seconds'):g} s"
        return f"{text}; {end} of {of('seconds'):g}", met

    return check


SINGLES = "single enqueues, 16 connections, a worker running"
NO_SNAPSHOT = "0.9 of a run without one"
PLAIN = "0.8 of the plain drain"

TARGETS: list[tuple[str, str, Check]] = [
    ("drain, 256 slots", "4 times the best peer", ratio("drain-256", "pgrondo", BEST, 4)),
    ("drain, 256 slots", "12 times awa", ratio("drain-256", "pgrondo", "awa", 12)),
    ("drain, 16 slots", "3 times the best peer", ratio("drain-16", "pgrondo", BEST, 3)),
    (
        "drain with Python tasks",
        "4 times pgqueuer",
        ratio("drain-256", "pgrondo-python", "pgqueuer", 4),
    ),
    (
        "drain with Node tasks",
        "1.5 times graphile-worker",
        ratio("drain-256", "pgrondo-node", "graphile-worker", 1.5),
    ),
    ("steady flow of 1 ms jobs", "3 times the best peer", ratio("steady", "pgrondo", BEST, 3)),
    ("bulk enqueue", "0.9 of a bare table", ratio("bulk", "pgrondo", "floor", 0.9)),
    (SINGLES, "0.6 of a bare table", ratio("singles", "pgrondo", "floor", 0.6)),
    (SINGLES, "ahead of every peer", ratio("singles", "pgrondo", BEST, 1)),
    ("pick-up, p50", f"no slower than {BEST}", ratio("pickup", "pgrondo", BEST, 1, "p50_ms")),
    ("pick-up, p99", f"no slower than {BEST}", ratio("pickup", "pgrondo", BEST, 1, "p99_ms")),
    (
        "WAL per job, bulk",
        "at most 1.2 times a bare table",
        ratio("bulk", "pgrondo", "floor", 1.2, "wal_bytes"),
    ),
    (
        "WAL per job, singles",
        "at most 2.5 times a bare table",
        ratio("singles", "pgrondo", "floor", 2.5, "wal_bytes"),
    ),
    ("a long run under an old snapshot, bulk", NO_SNAPSHOT, lasting("bulk", 0.9)),
    ("a long run under an old snapshot, singles", NO_SNAPSHOT, lasting("singles", 0.9)),
    (
        "every tenth job fails once",
        "half the plain drain",
        ratio("variants", "retries", "plain", 0.5),
    ),
    ("100 queues", PLAIN, ratio("variants", "queues", "plain", 0.8)),
    ("8 worker processes", PLAIN, ratio("variants", "processes", "plain", 0.8)),
    ("a backlog of 5 million", PLAIN, ratio("backlog", "deep", "plain", 0.8)),
    ("idle, 1 queue", "under 1 transaction a second", under("idle", "pgrondo", "tx_per_s", 1)),
    ("idle, 100 queues", "under 1 transaction a second", under("idle", "queues", "tx_per_s", 1)),
    (
        "a Rust worker's memory, over 5 million jobs",
        "under 30 MB",
        under("backlog", "deep", "peak_mb", 30),
    ),
    (
        "the supervisor's memory, with 100 children",
        "under 40 MB",
        under("supervisor-memory", "children", "peak_mb", 40),
    ),
]


def table(results: Results) -> str:
    def row(cell: str, target: str, check: Check) -> list[str]:
        try:
            measured, met = check(results)
        except Missing as missing:
            return [cell, target, str(missing), ""]
        return [cell, target, measured, "met" if met else "**missed**"]

    return markdown(["cell", "target", "measured", ""], (row(*target) for target in TARGETS))
