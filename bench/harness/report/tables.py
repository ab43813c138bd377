"""The machine, and every system in every cell."""

from ..results import CellResult, Results
from ..systems import PEERS, SUPERVISED
from .figures import Missing, figure, label, markdown, number

# A column's title, and the cells and figures that it shows.
COLUMNS = {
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


def runs_made(result: CellResult) -> str:
    """Counted, since some sides run once whatever --repeats says."""
    counts = {len(side.get("runs", [])) for side in result["sides"].values()}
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


def peers(results: Results) -> str:
    def entry(system: str, cell: str, name: str) -> str:
        if cell not in results or system not in results[cell]["sides"]:
            return ""
        try:
            return number(figure(results, cell, system, name))
        except Missing:
            return "failed"

    def row(system: str) -> list[str]:
        entries = ([entry(system, *part) for part in parts] for parts in COLUMNS.values())
        return [label(system), *(" / ".join(parts) if any(parts) else "" for parts in entries)]

    return markdown(["", *COLUMNS], map(row, ["pgrondo", *SUPERVISED, *PEERS, "floor"]))
