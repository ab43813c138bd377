"""Every cell, in the order of a full run. bench/README.md has their methods."""

from collections.abc import Callable, Iterable
from functools import partial

from ..cell import Bench, Outcome, Run, Side, in_turns
from ..driver import Setup
from ..supervisor import children
from ..systems import BINARY, EVERYDAY_PEERS, QUEUES, SUPERVISED
from . import (
    dashboard,
    databases,
    django_project,
    drain,
    drop_in,
    enqueue,
    features,
    flow,
    idle,
    idle_workers,
    supervised,
    timed,
)

WITH_FLOOR = ("floor", *QUEUES)
SINGLE_JOBS = 60_000
QUICK_POLL_MS = 10


def plain(systems: Iterable[str], measure: Callable[[str, Bench], Run]) -> list[Side]:
    """A side for each system, of which pgrondo's are also measured with the baseline."""
    return [Side(s, s, partial(measure, s), has_baseline=s.startswith("pgrondo")) for s in systems]


def drains(slots: int) -> list[Side]:
    return plain(QUEUES, lambda system, bench: drain.sized(Setup(system, slots=slots), bench))


def everyday_drains() -> Iterable[Side]:
    for shape, suffix in (("everyday", ""), ("plain", "-plain")):
        yield Side(f"pgrondo{suffix}", "pgrondo", partial(drain.of_singles, shape, SINGLE_JOBS))
        for system in SUPERVISED:
            measure = partial(supervised.drain_of_singles, system, shape, SINGLE_JOBS, [])
            yield Side(system + suffix, system, measure)
    for peer in EVERYDAY_PEERS:
        poll_ms = QUICK_POLL_MS if peer == "dbos" else 50
        yield Side(peer, peer, partial(drain.sized, Setup(peer, "everyday", poll_ms=poll_ms)))


def steps() -> Iterable[Side]:
    system, flags = "pgrondo-python", [*children(2), "--jobs-per-child", "32"]
    yield Side(system, system, partial(supervised.drain_of_singles, system, "steps", 6_000, flags))
    for name, processes in (("dbos", 1), ("dbos-2-processes", 2)):
        setup = Setup("dbos", "steps", slots=64 // processes, poll_ms=QUICK_POLL_MS)
        yield Side(name, "dbos", partial(drain.fixed, setup, 1_000, processes))


def on_schedule(
    systems: Iterable[str], measure: Callable[[Setup, Bench], Run], *, once: bool = False
) -> Iterable[Side]:
    def side(name: str, system: str, *, notify: bool) -> Side:
        setup = Setup(
            system, "everyday", notify=notify, poll_ms=QUICK_POLL_MS, timed=True, singles=True
        )
        return Side(name, system, partial(measure, setup), once=once)

    yield from (side(system, system, notify=True) for system in systems)
    # Commits that notify wait for each other, so under load pgmq may do better without them.
    yield side("pgmq-polling", "pgmq", notify=False)


def variant(name: str, setup: Setup, processes: int = 1, jobs: int = 200_000) -> Side:
    return Side(name, "pgrondo", partial(drain.fixed, setup, jobs, processes), has_baseline=True)


def long_runs(name: str, *, singles: bool) -> Iterable[Side]:
    yield Side(name, "pgrondo", partial(flow.long, singles, False), once=True)
    yield Side(f"{name}-snapshot", "pgrondo", partial(flow.long, singles, True), once=True)


def drop_ins(*, snapshot: bool) -> Iterable[Side]:
    for size in drop_in.FLOWS:
        for name, system in (("pgmq", "pgmq"), ("drop-in", BINARY)):
            measure = partial(drop_in.measure, system, size, snapshot)
            yield Side(f"{name}-{size}", system, measure, once=snapshot)


CELLS: dict[str, list[Side]] = {
    "everyday-singles": [
        Side(s, s, partial(enqueue.singles, s, "everyday"))
        for s in ("floor", "pgrondo", *EVERYDAY_PEERS)
    ],
    "options": [
        *(Side(s, s, partial(enqueue.without_worker, s, "everyday")) for s in ("floor", "pgmq")),
        *(
            Side(shape, "pgrondo", partial(enqueue.without_worker, "pgrondo", shape))
            for shape in ("everyday", "delayed", "keyed", "unique")
        ),
    ],
    "everyday-drain": [*everyday_drains()],
    "steps": [*steps()],
    "fixed-load": [*on_schedule(("floor", "pgrondo", *EVERYDAY_PEERS), timed.fixed_load)],
    "catch-up": [*on_schedule(("pgrondo", *EVERYDAY_PEERS), timed.catch_up, once=True)],
    "distant": [
        Side(name, "pgrondo-python", partial(supervised.distant, round_trip))
        for name, round_trip in (("near", 0.0), ("far", 0.02))
    ],
    "idle-workers": [Side("workers", BINARY, idle_workers.measure, once=True)],
    "many-databases": [
        Side(name, "pgrondo-python", partial(databases.per_job, count))
        for name, count in (("one-database", 1), ("eight-databases", 8))
    ],
    "many-queues": [Side("queues", "pgrondo", partial(timed.many_queues, None), once=True)],
    "large-jobs": [Side("large", "pgrondo-python", supervised.memory_with_large_jobs, once=True)],
    "preload": [
        Side(name, system, partial(django_project.start_children, name), once=name == "no-preload")
        for name, system in (
            *((name, "pgrondo-python") for name in ("preload", "manage.py", "no-preload")),
            ("celery", "celery"),
        )
    ],
    "django": [
        Side(name, "pgrondo-python", partial(django_project.drain, name))
        for name in ("django", "bare")
    ],
    "waiting-keys": [
        Side(name, BINARY, partial(features.waiting_keys, keys), once=True)
        for name, keys in (("one-key", 1), ("many-keys", 10_000))
    ],
    "publish": [
        Side(how, BINARY, partial(features.producing, how)) for how in ("publish", "enqueue")
    ],
    "gather": [
        Side(name, BINARY, partial(features.gather, jobs))
        for name, jobs in (("few-children", 1_000), ("many-children", 10_000))
    ],
    "followers": [Side("followers", BINARY, features.followers, once=True)],
    "variants": [
        variant("plain", Setup("pgrondo")),
        variant("keys", Setup("pgrondo", "limited"), jobs=50_000),
        variant("retries", Setup("pgrondo", failing=True)),
        variant("queues", Setup("pgrondo", queues=100)),
        variant("processes", Setup("pgrondo", slots=32), processes=8),
    ],
    "drain-256": [*drains(256), *plain(SUPERVISED, supervised.drain_of_bulks)],
    "singles": plain(WITH_FLOOR, lambda system, bench: enqueue.singles(system, "plain", bench)),
    "bulk": plain(WITH_FLOOR, enqueue.bulk),
    "pickup": plain(WITH_FLOOR, timed.pickup),
    "drain-16": drains(16),
    "steady": plain(QUEUES, flow.steady),
    "idle": [
        *plain(QUEUES, lambda system, bench: idle.measure(system, 1, bench)),
        Side("queues", "pgrondo", partial(idle.measure, "pgrondo", 100)),
    ],
    "supervisor-memory": [Side("children", "pgrondo-python", supervised.memory, once=True)],
    "old-snapshot": [Side(s, s, partial(flow.old_snapshot, s), once=True) for s in QUEUES],
    "backlog": [
        Side("plain", "pgrondo", partial(drain.sized, Setup("pgrondo"))),
        Side("deep", "pgrondo", partial(drain.fixed, Setup("pgrondo"), 5_000_000, 1), once=True),
    ],
    "drop-in": [*drop_ins(snapshot=False)],
}
# These take long, or need another server.
ON_REQUEST: dict[str, list[Side]] = {
    "many-queues-14": [Side("queues", "pgrondo", partial(timed.many_queues, 14), once=True)],
    "old-snapshot-long": [*long_runs("bulk", singles=False), *long_runs("singles", singles=True)],
    "drop-in-snapshot": [*drop_ins(snapshot=True)],
    "idle-databases": [Side("databases", BINARY, databases.idle, once=True)],
    "dashboard": [Side("pages", BINARY, dashboard.measure, once=True)],
}
CELLS |= ON_REQUEST


def run_cell(bench: Bench, name: str, sides: list[Side]) -> dict[str, Outcome]:
    return (idle.side_by_side if name == "idle" else in_turns)(bench, sides)
