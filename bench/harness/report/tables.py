"""The machine, and the tables that have a row for each system."""

import re
from collections.abc import Iterator

from ..results import CellResult, Results
from .figures import (
    FellBehind,
    Missing,
    NotRun,
    best_peer,
    figure,
    is_rate,
    label,
    markdown,
    number,
    quotient,
    systems_in,
)
from .ratios import TIE

# A column's title, and the cells and figures that it shows.
Columns = dict[str, list[tuple[str, str]]]

EVERYDAY: Columns = {
    "single enqueues (jobs/s)": [("everyday-singles", "per_s")],
    "drain (jobs/s)": [("everyday-drain", "per_s")],
    "pick-up at 2,000 jobs/s, p50 / p99 / p99.9 (ms)": [
        ("fixed-load", name) for name in ("p50_ms", "p99_ms", "p999_ms")
    ],
    "catch-up after overload (s)": [("catch-up", "seconds")],
    "WAL per job (bytes)": [("everyday-singles", "wal_bytes")],
}
PLAIN: Columns = {
    "drain, 256 slots (jobs/s)": [("drain-256", "per_s")],
    "drain, 16 slots (jobs/s)": [("drain-16", "per_s")],
    "steady flow of 1 ms jobs (jobs/s)": [("steady", "per_s")],
    "bulk enqueue (jobs/s)": [("bulk", "per_s")],
    "single enqueues (jobs/s)": [("singles", "per_s")],
    "pick-up, p50 / p99 (ms)": [("pickup", "p50_ms"), ("pickup", "p99_ms")],
    "WAL per job, bulk / single (bytes)": [("bulk", "wal_bytes"), ("singles", "wal_bytes")],
    "old snapshot, at first / at last (jobs/s)": [
        ("old-snapshot", "first_per_s"),
        ("old-snapshot", "last_per_s"),
    ],
    "idle (transactions/s)": [("idle", "tx_per_s")],
}
FIGURE_NAMES = {
    "p50_ms": "p50",
    "p99_ms": "p99",
    "p999_ms": "p99.9",
    "first_per_s": "at first",
    "last_per_s": "at last",
}
DASHBOARD = {
    "queues, held keys, workers, schedules, subscriptions, batches, storage, a feed": "small_ms",
    "1,000 kinds, over an hour or a day": "kinds_ms",
    "a job; a list of jobs by state, queue or kind": "jobs_ms",
    "a search of args or errors": "search_ms",
    "dead jobs by cause": "dead_ms",
    "the overview; the count before a bulk change": "overview_ms",
    "any page, until a slower count has filled in": "filled_ms",
    "a search of every job that finds nothing, to its end": "whole_search_ms",
}


def runs_made(result: CellResult) -> str:
    """Counted, since some sides run once whatever --repeats says."""
    counts = {len(side["runs"]) for side in result["sides"].values() if "runs" in side}
    return " or ".join(map(str, sorted(counts, reverse=True)))


def machine(results: Results) -> str:
    """Where the cells' runs differ, it gives the commonest value, and the others' cells."""
    facts: dict[str, dict[str, list[str]]] = {}
    for cell, result in results.items():
        for name, value in (result["machine"] | {"runs": runs_made(result)}).items():
            facts.setdefault(name, {}).setdefault(value, []).append(f"`{cell}`")

    def entry(cells: dict[str, list[str]]) -> str:
        usual, *others = sorted(cells, key=lambda value: -len(cells[value]))
        return "; ".join([usual, *(f"{value} for {', '.join(cells[value])}" for value in others)])

    return markdown(["", ""], ([name, entry(cells)] for name, cells in facts.items()))


def entry(results: Results, system: str, parts: list[tuple[str, str]]) -> str:
    try:
        return " / ".join(number(figure(results, cell, system, name)) for cell, name in parts)
    except NotRun:
        return ""
    except Missing as missing:
        return str(missing)


def by_system(results: Results, columns: Columns) -> str:
    columns = {title: parts for title, parts in columns.items() if parts[0][0] in results}
    cells = (cell for parts in columns.values() for cell, _ in parts)
    systems = {system for cell in cells for system in systems_in(results, cell)} - {"queues"}
    order = sorted(systems, key=lambda s: (not s.startswith("pgrondo"), s == "floor", s))
    rows = ([label(s), *(entry(results, s, parts) for parts in columns.values())] for s in order)
    return markdown(["", *columns], rows)


def level_or_behind(results: Results) -> str:
    def rows(job: str, columns: Columns) -> Iterator[list[str]]:
        for title, parts in columns.items():
            for cell, name in parts:
                try:
                    peer = best_peer(results, cell, name)
                    ours, theirs = (figure(results, cell, s, name) for s in ("pgrondo", peer))
                    lead = quotient(ours, theirs) if is_rate(name) else quotient(theirs, ours)
                except FellBehind:
                    lead = 0
                except Missing:
                    continue
                if lead < 1 + TIE:
                    part = f", {FIGURE_NAMES.get(name, cell)}" if len(parts) > 1 else ""
                    subject = re.split(r", \S+(?: \S+)? / ", title)[0]
                    standing = "level with" if lead > 1 - TIE else "behind"
                    yield [job, subject + part, f"{standing} {label(peer)}"]

    return markdown(
        ["job", "figure", "pgrondo is"], [*rows("everyday", EVERYDAY), *rows("plain", PLAIN)]
    )


def drop_in(results: Results, cell: str, calls: dict[str, str]) -> str:
    def rows() -> Iterator[list[str]]:
        for size in (1, 100):
            for name, title in calls.items():
                theirs, ours = (
                    figure(results, cell, f"{s}-{size}", name) for s in ("pgmq", "drop-in")
                )
                yield [title.format(size), number(theirs), number(ours), f"{ours / theirs:.2f}"]

    return markdown(["", "pgmq", "the drop-in", "ratio"], rows())


def dashboard(results: Results) -> str:
    rows = (
        [pages, number(figure(results, "dashboard", "pages", name))]
        for pages, name in DASHBOARD.items()
    )
    return markdown(["page", "slowest answer (ms)"], rows)
