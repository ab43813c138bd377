"""A cell is a set of sides that are measured in turns, so that their ratios mean something."""

import statistics
import sys
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import NotRequired, TypedDict

from .builds import Build
from .database import Server

# It ends the name of a side that is measured with the build that --baseline names.
BASELINE = "@baseline"


@dataclass
class Bench:
    server: Server
    pgbench: str
    build: Build
    baseline: Build | None
    scale: float
    repeats: int
    snapshot_seconds: float
    long_seconds: float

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
    has_baseline: bool = False


def on_baseline(side: Side) -> Side:
    def measure(bench: Bench) -> Run:
        assert bench.baseline
        return side.measure(replace(bench, build=bench.baseline))

    return replace(side, name=side.name + BASELINE, measure=measure)


def show(name: str, figures: dict[str, float]) -> str:
    parts = (f"{key} {value:,.{0 if value >= 100 else 2}f}" for key, value in figures.items())
    return f"  {name:<25}{', '.join(parts)}"


def failure(name: str, error: Exception) -> Outcome:
    print(f"  {name:<25}FAILED: {error}", file=sys.stderr)
    return {"figures": {}, "error": f"{type(error).__name__}: {error}"}


def summarise(runs: list[Run]) -> Outcome:
    """Medians, but for the percentiles, which come from all the runs' samples together."""
    each = [run.figures for run in runs]
    figures = {key: statistics.median(run[key] for run in each) for key in each[0]}
    if waits := [wait for run in runs for wait in run.waits]:
        cuts = statistics.quantiles(waits, n=1000, method="inclusive")
        figures |= {"p50_ms": cuts[499], "p99_ms": cuts[989], "p999_ms": cuts[998]}
        figures["samples"] = len(waits)
    return {"figures": figures, "runs": each, "timeline": runs[-1].timeline}


def in_turns(bench: Bench, sides: list[Side]) -> dict[str, Outcome]:
    runs: dict[str, list[Run]] = {side.name: [] for side in sides}
    failed: dict[str, Outcome] = {}
    for repeat in range(bench.repeats):
        # Each repeat starts with another side, so that none is always the first.
        left = [side for side in sides if side.name not in failed and not (side.once and repeat)]
        first = repeat % max(len(left), 1)
        for side in left[first:] + left[:first]:
            try:
                run = side.measure(bench)
            except Exception as error:
                failed[side.name] = failure(side.name, error)
            else:
                runs[side.name].append(run)
                print(show(side.name, run.figures), file=sys.stderr)
    return {name: failed.get(name) or summarise(runs[name]) for name in runs}
