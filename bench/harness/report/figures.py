"""Looks figures up, and writes them down."""

import math
from collections.abc import Iterable
from contextlib import suppress

from ..cell import BASELINE
from ..results import Results
from ..systems import EVERYDAY_PEERS

LABELS = {
    "bullmq": "BullMQ",
    "dbos": "DBOS",
    "dbos-2-processes": "DBOS in two processes",
    "floor": "a bare table",
    "pgmq-polling": "pgmq, polling",
    "pgrondo-python": "pgrondo, Python tasks",
    "pgrondo-node": "pgrondo, Node tasks",
}
# The share of the offered jobs that must start in time for their waits to mean something.
SUSTAINED = 0.95


class Missing(Exception):
    """Its text stands in for the figure."""


class NotRun(Missing):
    pass


class FellBehind(Missing):
    """The system could not keep up with the cell, so it has no such figure."""


def figure(results: Results, cell: str, side: str, name: str = "per_s") -> float:
    outcome = results[cell]["sides"].get(side) if cell in results else None
    if outcome and "error" in outcome:
        raise Missing(f"{label(side)} failed")
    if not outcome or name not in outcome["figures"]:
        raise NotRun
    figures = outcome["figures"]
    if "offered_per_s" in figures and figures["per_s"] < SUSTAINED * figures["offered_per_s"]:
        raise FellBehind(f"sustains only {number(figures['per_s'])} jobs/s")
    if "watched_seconds" in figures and figures["seconds"] >= figures["watched_seconds"]:
        raise FellBehind(f"over {figures['watched_seconds']:g}")
    return figures[name]


def quotient(one: float, other: float) -> float:
    """A system can stall for a whole run, or make no transaction while it idles."""
    return one / other if other else math.inf if one else 1


def is_rate(name: str) -> bool:
    """More of a rate is better, and less of every other figure."""
    return name.endswith("per_s") and name != "tx_per_s"


def systems_in(results: Results, cell: str) -> list[str]:
    """Without the sides that are only there for a ratio."""
    sides = results[cell]["sides"] if cell in results else {}
    return [side for side in sides if not side.endswith((BASELINE, "-plain"))]


def best_peer(results: Results, cell: str, name: str, among: tuple[str, ...] = ()) -> str:
    """A peer that failed might have been the best, so then there is none."""
    peers = [s for s in systems_in(results, cell) if s.startswith(among or EVERYDAY_PEERS)]
    figures = {}
    for peer in peers:
        with suppress(FellBehind):
            figures[peer] = figure(results, cell, peer, name)
    if not figures:
        raise Missing("no other queue kept up") if peers else NotRun
    return (max if is_rate(name) else min)(figures, key=figures.__getitem__)


def label(side: str) -> str:
    return LABELS.get(side, side)


def number(value: float) -> str:
    """Three digits at most, since runs differ by more than the rest."""
    if value >= 100:
        return f"{float(f'{value:.3g}'):,.0f}"
    return f"{value:.1f}" if value >= 1 else f"{value:.2f}"


def markdown(header: Iterable[str], rows: Iterable[Iterable[str]]) -> str:
    """Nothing, for no rows."""
    header = list(header)
    lines = [f"| {' | '.join(row)} |" for row in (header, *rows)]
    return "\n".join([lines[0], "|" + "---|" * len(header), *lines[1:]]) if lines[1:] else ""
