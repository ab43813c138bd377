"""A cell is a set of sides that are measured in turns, so that their ratios mean something."""

import statistics
import sys
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NotRequired, TypedDict

from .database import Server


@dataclass
class Bench:
    server: Server
    scale: float
    repeats: int
    snapshot_seconds: float
    long_seconds: float
    reference_seconds: float
    # Jobs a second, by system and slots.
    pilots: dict[tuple[str, int], float] = field(default_factory=dict)

    def jobs(self, count: float) -> int:
        return max(round(count * self.scale), 100)

    def seconds(self, seconds: float) -> float:
        return max(seconds * self.scale, 0.3)


@dataclass
class Run:
    figures: dict[str, float]
    # Pick-up times, in milliseconds.
    waits: list[float] = field(default_factory=list)
    # Pairs of seconds and jobs a second.
    timeline: list[tuple[float, float]] = field(default_factory=list)


class Outcome(TypedDict):
    figures: dict[str, float]
    runs: NotRequired[list[dict[str, float]]]
    timeline: NotRequired[list[tuple[float, float]]]
    error: NotRequired[str]


@dataclass(frozen=True)
class Side:
    name: str
    system: str
    measure: Callable[[Bench], Run]
    once: bool = False


def show(name: str, figures: dict[str, float]) -> str:
    parts = (f"{key} {value:,.{0 if value >= 100 else 2}f}" for key, value in figures.items())
    return f"  {name:<18}{', '.join(parts)}"


def failure(name: str, error: Exception) -> Outcome:
    print(f"  {name:<18}FAILED: {error}", file=sys.stderr)
    return {"figures": {}, "error": f"{type(error).__name__}: {error}"}


def summarise(runs: list[Run]) -> Outcome:
    """Medians, but for the percentiles, which come from all the runs' samples together."""
    each = [run.figures for run in runs]
    figures = {key: statistics.median(run[key] for run in each) for key in each[0]}
    if waits := [wait for run in runs for wait in run.waits]:
        cuts = statistics.quantiles(waits, n=100, method="inclusive")
        figures |= {"p50_ms": cuts[49], "p99_ms": cuts[98], "samples": len(waits)}
    return {"figures": figures, "runs": each, "timeline": runs[-1].timeline}


def in_turns(bench: Bench, sides: list[Side]) -> dict[str, Outcome]:
    runs: dict[str, list[Run]] = {side.name: [] for side in sides}
    failed: dict[str, Outcome] = {}
    for repeat in range(bench.repeats):
        # Each repeat starts with another side, so that none is always the first.
        first = repeat % len(sides)
        for side in sides[first:] + sides[:first]:
            if side.name in failed or (side.once and repeat > 0):
                continue
            try:
                run = side.measure(bench)
            except Exception as error:
                failed[side.name] = failure(side.name, error)
            else:
                runs[side.name].append(run)
                print(show(side.name, run.figures), file=sys.stderr)
    return {name: failed.get(name) or summarise(runs[name]) for name in runs}
