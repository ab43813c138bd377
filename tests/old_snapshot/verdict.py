"""What it means to level off and to recover."""

import statistics
from collections.abc import Iterator
from dataclasses import dataclass

from .gauges import MB, Window

# A figure may be this many times its reference, plus this much for noise.
BOUNDS = {
    "p50": ("pick-up p50, ms", 2, 5),
    "p99": ("pick-up p99, ms", 3, 50),
    "cpu": ("server CPU for a job, ms", 2, 0),
    "job_pages": ("pages for a job, in its own calls", 2, 0),
    "supervisor": ("supervisor, MB", 1.25, 2),
    "children": ("children, MB", 1.25, 2),
    "backend": ("largest backend, MB", 1.5, 2),
}
# Vacuum can remove no row while the snapshot is open, so the tables outside the ring must grow.
MOST_BYTES_FOR_A_JOB = 1000


@dataclass
class Check:
    what: str
    reference: float
    found: float
    bound: float

    @property
    def holds(self) -> bool:
        return self.found <= self.bound


def median(windows: list[Window], figure: str) -> float:
    return statistics.median(getattr(window, figure) for window in windows)


def peak(windows: list[Window]) -> float:
    return max(window.ring for window in windows)


def growth(windows: list[Window]) -> float:
    """Outside the ring, in bytes for each job."""
    grown = windows[-1].other_tables - windows[0].other_tables
    return grown * MB / sum(window.jobs for window in windows[1:])


def judge(before: list[Window], held: list[Window], after: list[Window]) -> Iterator[Check]:
    """Sets the snapshot's last third, and the time since vacuum caught up, against the start."""
    third = len(held) // 3
    reference, late, recovered = before[1:], held[-third:], after[2:]
    for phase, windows in (("held", late), ("after", recovered)):
        for figure, (name, times, noise) in BOUNDS.items():
            was = median(reference, figure)
            yield Check(f"{phase}: {name}", was, median(windows, figure), was * times + noise)

    # A ring that was never pruned would have grown by half.
    was = peak(held[:-third])
    yield Check("held: ring's peak against its earlier one, MB", was, peak(late), was * 1.25)
    was = peak(reference)
    yield Check("after: ring's peak, MB", was, peak(recovered), was * 1.5)
    name = "growth of other tables, bytes a job"
    yield Check(f"held: {name}", growth(reference), growth(held), MOST_BYTES_FOR_A_JOB)
    yield Check(f"after: {name}", growth(reference), growth(recovered), growth(held) / 4)
