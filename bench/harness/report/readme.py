"""The speed table of the project's README."""

from collections.abc import Iterator

from ..results import Results
from .figures import Missing, best_peer, figure, label, markdown, number
from .ratios import UNITS

IN_PYTHON, IN_NODE = ("pgqueuer", "dbos"), ("bullmq", "graphile-worker", "pg-boss")
# A title, a cell, our side, the figure, and the peers to choose from, if not all.
ROWS: list[tuple[str, str, str, str, tuple[str, ...]]] = [
    ("everyday jobs, enqueued singly", "everyday-singles", "pgrondo", "per_s", ()),
    ("everyday jobs, drained in Rust", "everyday-drain", "pgrondo", "per_s", ()),
    ("everyday jobs, drained in Python", "everyday-drain", "pgrondo-python", "per_s", IN_PYTHON),
    ("everyday jobs, drained in Node", "everyday-drain", "pgrondo-node", "per_s", IN_NODE),
    ("everyday jobs at 2,000 a second, p99 to start", "fixed-load", "pgrondo", "p99_ms", ()),
    ("jobs of three steps, in Python", "steps", "pgrondo-python", "per_s", ()),
    ("plain jobs, enqueued in bulk", "bulk", "pgrondo", "per_s", ()),
    ("plain jobs, drained in Rust", "drain-256", "pgrondo", "per_s", ()),
    ("plain jobs, under an old snapshot", "old-snapshot", "pgrondo", "last_per_s", ()),
    ("plain jobs to an idle worker, median to start", "pickup", "pgrondo", "p50_ms", ()),
]


def table(results: Results) -> str:
    def rows() -> Iterator[list[str]]:
        for title, cell, side, name, among in ROWS:
            try:
                peer = best_peer(results, cell, name, among)
                ours, theirs = (number(figure(results, cell, s, name)) for s in (side, peer))
            except Missing:
                continue
            yield [title, f"{ours} {UNITS[name]}", f"{theirs} ({label(peer)})"]

    return markdown(["", "pgrondo", "the best of the others"], rows())
