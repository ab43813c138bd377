"""Looks figures up, and writes them down."""

from collections.abc import Iterable

from ..results import Results

LABELS = {
    "floor": "a bare table",
    "pgrondo-python": "pgrondo, Python tasks",
    "pgrondo-node": "pgrondo, Node tasks",
}


class Missing(Exception):
    """Its text stands in for the figure."""


def figure(results: Results, cell: str, side: str, name: str = "per_s") -> float:
    outcome = results[cell]["sides"].get(side) if cell in results else None
    if outcome and "error" in outcome:
        raise Missing(f"{side} failed")
    if not outcome or name not in outcome["figures"]:
        raise Missing("not run")
    return outcome["figures"][name]


def label(side: str) -> str:
    return LABELS.get(side, side)


def number(value: float) -> str:
    """Three digits at most, since runs differ by more than the rest."""
    if value >= 100:
        return f"{float(f'{value:.3g}'):,.0f}"
    return f"{value:.1f}" if value >= 1 else f"{value:.2f}"


def markdown(header: Iterable[str], rows: Iterable[Iterable[str]]) -> str:
    header = list(header)
    lines = [f"| {' | '.join(row)} |" for row in (header, *rows)]
    return "\n".join([lines[0], "|" + "---|" * len(header), *lines[1:]])
