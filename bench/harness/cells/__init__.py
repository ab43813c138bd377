"""Every cell, in the order of a full run."""

from collections.abc import Iterable
from functools import partial

from ..cell import Bench, Outcome, Side, in_turns
from ..driver import Setup
from ..systems import QUEUES, SUPERVISED
from . import drain, enqueue, flow, idle, pickup, supervised


def ours(name: str, *, processes: int = 1, queues: int = 1, failing: bool = False) -> Side:
    setup = Setup("pgrondo", slots=256 // processes, queues=queues, failing=failing)
    return Side(name, "pgrondo", partial(drain.fixed, setup, 200_000, processes))


def drains(slots: int) -> Iterable[Side]:
    return (Side(name, name, partial(drain.sized, Setup(name, slots))) for name in QUEUES)


def long_runs(name: str, *, singles: bool) -> Iterable[Side]:
    yield Side(name, "pgrondo", partial(flow.long, singles, False), once=True)
    yield Side(f"{name}-snapshot", "pgrondo", partial(flow.long, singles, True), once=True)


WITH_FLOOR = ("floor", *QUEUES)

CELLS: dict[str, list[Side]] = {
    "drain-256": [*drains(256), *(Side(s, s, partial(supervised.drain, s)) for s in SUPERVISED)],
    "drain-16": [*drains(16)],
    "steady": [Side(s, s, partial(flow.steady, s)) for s in QUEUES],
    "bulk": [Side(s, s, partial(enqueue.bulk, s)) for s in WITH_FLOOR],
    "singles": [Side(s, s, partial(enqueue.singles, s)) for s in WITH_FLOOR],
    "pickup": [Side(s, s, partial(pickup.measure, s)) for s in WITH_FLOOR],
    "variants": [
        ours("plain"),
        ours("retries", failing=True),
        ours("queues", queues=100),
        ours("processes", processes=8),
    ],
    "backlog": [
        ours("plain"),
        Side("deep", "pgrondo", partial(drain.fixed, Setup("pgrondo"), 5_000_000, 1), once=True),
    ],
    "supervisor-memory": [Side("children", "pgrondo-python", supervised.memory, once=True)],
    "idle": [
        *(Side(s, s, partial(idle.measure, s, 1)) for s in QUEUES),
        Side("queues", "pgrondo", partial(idle.measure, "pgrondo", 100)),
    ],
    "old-snapshot": [Side(s, s, partial(flow.old_snapshot, s), once=True) for s in QUEUES],
    "old-snapshot-long": [*long_runs("bulk", singles=False), *long_runs("singles", singles=True)],
}


def run_cell(bench: Bench, name: str, sides: list[Side]) -> dict[str, Outcome]:
    return (idle.side_by_side if name == "idle" else in_turns)(bench, sides)
