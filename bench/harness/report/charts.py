"""Which charts the page has."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from ..results import Results
from . import svg
from .figures import Missing, figure, is_rate, label, systems_in

# A file's name, its cell and figure, and its title.
BARS = [
    ("everyday-singles", "everyday-singles", "per_s", "Everyday single enqueues, in jobs a second"),
    ("everyday-drain", "everyday-drain", "per_s", "Drain of everyday jobs, in jobs a second"),
    ("drain-256", "drain-256", "per_s", "Drain with 256 slots, in jobs a second"),
    ("drain-16", "drain-16", "per_s", "Drain with 16 slots, in jobs a second"),
    ("steady", "steady", "per_s", "Steady flow of 1 ms jobs, in jobs a second"),
    ("bulk", "bulk", "per_s", "Bulk enqueue, in jobs a second"),
    ("singles", "singles", "per_s", "Single enqueues on 16 connections, in jobs a second"),
    ("pickup", "pickup", "p50_ms", "Median pick-up, in milliseconds (less is better)"),
    ("wal", "bulk", "wal_bytes", "WAL per job enqueued in bulk, in bytes (less is better)"),
]
LINES = [
    ("old-snapshot", "Under an old snapshot, in jobs a second"),
    ("old-snapshot-long", "pgrondo with an old snapshot and without, in jobs a second"),
]


def drawings(results: Results) -> Iterator[tuple[str, str, str]]:
    for file, cell, name, title in BARS:
        bars = []
        for side in systems_in(results, cell):
            with suppress(Missing):
                bars.append((label(side), figure(results, cell, side, name)))
        if bars:
            bars.sort(key=lambda bar: bar[1], reverse=is_rate(name))
            yield file, title, svg.bars(title, bars)
    for cell, title in LINES:
        sides = results[cell]["sides"] if cell in results else {}
        if lines := {s: o["timeline"] for s, o in sides.items() if o.get("timeline")}:
            yield cell, title, svg.lines(title, lines)


def write(results: Results, folder: Path) -> str:
    """Returns the Markdown that shows them."""
    folder.mkdir(exist_ok=True)
    for outdated in folder.glob("*.svg"):
        outdated.unlink()
    images = []
    for file, title, drawing in drawings(results):
        (folder / f"{file}.svg").write_text(drawing)
        images.append(f"![{title}]({folder.name}/{file}.svg)")
    return "\n\n".join(images)
