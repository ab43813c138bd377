"""What the figures are set against. Each ratio is of two figures from one run of one cell.

The bounds are pgrondo's targets. They are checked on the terminal, and are not on the page.
"""

import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial

from ..cell import BASELINE
from ..results import Results
from .figures import Missing, NotRun, best_peer, figure, label, markdown, number, quotient

UNITS = {
    "per_s": "jobs/s",
    "last_per_s": "jobs/s",
    "seconds": "s",
    "p50_ms": "ms",
    "p99_ms": "ms",
    "first_ms": "ms",
    "slowest_ms": "ms",
    "wal_bytes": "bytes",
    "tx_per_s": "transactions a second",
    "claims_each": "claims for each worker",
    "cpu_ms": "ms of processor time a second",
    "cpu_us": "µs of processor time",
    "server_us": "µs of processor time",
    "child_us": "µs for each child",
    "connections": "in use",
    "peak_mb": "MB",
    "later_mb": "MB",
    "pss_mb": "MB",
    "cpu_s": "s of processor time",
    "new_imports": "imports",
}
BEST = "the best other queue"
# By the side or else the cell, for those that are measured with the baseline too.
PLAIN_TITLES = {
    "bulk": "bulk enqueue",
    "singles": "single enqueues",
    "pickup": "pick-up, p50",
    "drain-256": "drain, 256 slots",
    "drain-16": "drain, 16 slots",
    "steady": "steady flow",
    "idle": "an idle worker",
    "plain": "drain of one queue",
    "keys": "drain of 1,000 keys",
    "retries": "drain with retries",
    "queues": "drain of 100 queues",
    "processes": "drain by 8 processes",
}
LANGUAGES = {"pgrondo-python": ", in Python", "pgrondo-node": ", in Node"}
# Runs differ by about this much, so a smaller difference is a tie.
TIE = 0.1

# A value, and the words that give it.
Measure = Callable[[Results], tuple[float, str]]


@dataclass(frozen=True)
class Line:
    title: str
    measure: Measure
    least: float = 0
    most: float = math.inf


def ratio(cell: str, ours: str, other: str, name: str = "per_s") -> Measure:
    def measure(results: Results) -> tuple[float, str]:
        of = partial(figure, results, cell, name=name)
        mine = of(ours)
        rival = best_peer(results, cell, name) if other == BEST else other
        whose = f" for {label(rival)}" if other == BEST else ""
        figures = f"{number(mine)} {UNITS[name]} against {number(of(rival))}{whose}"
        value = quotient(mine, of(rival))
        return value, f"**{value:.2f}**: {figures}"

    return measure


def alone(cell: str, side: str, name: str) -> Measure:
    def measure(results: Results) -> tuple[float, str]:
        value = figure(results, cell, side, name)
        return value, f"**{number(value)}** {UNITS[name]}"

    return measure


def everyday() -> Iterator[Line]:
    for cell, ours, worker in (("everyday-singles", "pgrondo", "a"), ("options", "everyday", "no")):
        for other, words, least in (("floor", "a bare table", 0.45), ("pgmq", "pgmq", 0.9)):
            title = f"single enqueues with {worker} worker running, against {words}"
            yield Line(title, ratio(cell, ours, other), least)
    for side, language in (("", "Rust"), ("-python", "Python"), ("-node", "Node")):
        measure = ratio("everyday-drain", f"pgrondo{side}", f"pgrondo{side}-plain")
        yield Line(f"drain in {language}, against plain jobs enqueued singly", measure, 0.6)
    p99 = ratio("fixed-load", "pgrondo", BEST, "p99_ms")
    yield Line(f"pick-up p99 at 2,000 jobs a second, against {BEST}", p99, most=1)
    catch_up = ratio("catch-up", "pgrondo", BEST, "seconds")
    yield Line(f"catch-up after overload, against {BEST}", catch_up)


def features() -> Iterator[Line]:
    for shape in ("delayed", "keyed", "unique"):
        title = f"{shape} single enqueues, against a bare table"
        yield Line(title, ratio("options", shape, "floor"), 0.35)
    for other in ("dbos", "dbos-2-processes"):
        title = f"Python jobs of three steps on 64 slots, against {label(other)}"
        yield Line(title, ratio("steps", "pgrondo-python", other), 15)
    for cell, side, words, least in (
        ("variants", "keys", "1,000 keys with a limit of 2", 0.15),
        ("variants", "retries", "every tenth job fails once", 0.5),
        ("variants", "queues", "100 queues", 0.8),
        ("variants", "processes", "8 worker processes", 0.8),
        ("backlog", "deep", "a backlog of 5 million", 0.8),
    ):
        yield Line(f"{words}, against the plain drain", ratio(cell, side, "plain"), least)
    title = "no-op tasks with Django and one middleware, against bare Python"
    yield Line(title, ratio("django", "django", "bare"), 0.5)
    title = "5 ms jobs with the database 20 ms away, against beside it"
    yield Line(title, ratio("distant", "far", "near"), 0.7)
    title = "a publish to ten subscribers in ten queues, against one plain enqueue"
    yield Line(title, ratio("publish", "publish", "enqueue", "cpu_us"), most=5)
    title = "a gather over 10,000 children, against one over 1,000"
    yield Line(title, ratio("gather", "many-children", "few-children", "child_us"), most=1.5)
    for side in ("bulk", "singles"):
        long = partial(ratio, "old-snapshot-long", f"{side}-snapshot", side)
        yield Line(f"a long run of {side} under an old snapshot, against one without", long(), 0.9)
        yield Line(f"the ends of those two runs of {side}", long("last_per_s"))


def costs() -> Iterator[Line]:
    yield Line(
        "one job among 20 idle workers", alone("idle-workers", "workers", "claims_each"), 0, 1
    )
    for cell, server in (("many-queues", ""), ("many-queues-14", ", on PostgreSQL 14")):
        for name, words in (
            ("first_ms", "its start to its first job"),
            ("slowest_ms", "later pick-ups, the slowest"),
        ):
            title = f"a worker on 10,000 queues{server}: {words}"
            yield Line(title, alone(cell, "queues", name), most=1_000)
    for side, words in (("pgrondo", "1 queue"), ("queues", "100 queues")):
        yield Line(f"an idle worker on {words}", alone("idle", side, "tx_per_s"), most=1)
    title = "an idle worker and its sessions while 10,000 keys wait for tokens, against one key"
    yield Line(title, ratio("waiting-keys", "many-keys", "one-key", "cpu_ms"), most=1.5)
    followers = partial(alone, "followers", "followers")
    yield Line("connections for 1,000 followers of feeds", followers("connections"), most=1)
    yield Line("an entry for each of them, until the last has it", followers("slowest_ms"))
    title = "a Rust worker's peak memory over 5 million jobs"
    yield Line(title, alone("backlog", "deep", "peak_mb"), most=30)
    title = "the supervisor's peak memory with 100 children"
    yield Line(title, alone("supervisor-memory", "children", "peak_mb"), most=40)
    title = "the supervisor's peak memory over six jobs with 30 MB of args and of results"
    yield Line(title, alone("large-jobs", "large", "peak_mb"), most=300)
    title = "its memory 5 s after those jobs"
    yield Line(title, alone("large-jobs", "large", "later_mb"), most=40)
    for whose, name, most in (("supervisor", "cpu_us", 1.25), ("server", "server_us", math.inf)):
        title = f"the {whose}'s cost for a job over 8 databases, against one"
        yield Line(title, ratio("many-databases", "eight-databases", "one-database", name), 0, most)
        title = f"the {whose}'s cost for such a job, which is its cores at a million jobs a second"
        yield Line(title, alone("many-databases", "eight-databases", name))
    title = "the supervisor's memory over 100 idle databases"
    yield Line(title, alone("idle-databases", "databases", "peak_mb"), most=100)
    title = "the most connections to one of them"
    yield Line(title, alone("idle-databases", "databases", "connections"), most=3)
    for side, words, most in (
        ("preload", "with `--preload`", 1 + TIE),
        ("manage.py", "from `manage.py pgrondo run`", 1 + TIE),
        ("no-preload", "without preload", math.inf),
    ):
        for name, what in (("pss_mb", "memory"), ("cpu_s", "start")):
            title = f"eight children of a 280 MB Django project {words}: {what}, against Celery"
            yield Line(title, ratio("preload", side, "celery", name), most=most)
    title = "replacing one of the preloaded children after a kill"
    yield Line(title, alone("preload", "preload", "new_imports"), most=0)


def plain() -> Iterator[Line]:
    """The page has these figures in the table of plain jobs."""
    for cell, ours, other, least in (
        ("drain-256", "pgrondo", BEST, 4),
        ("drain-256", "pgrondo", "awa", 12),
        ("drain-256", "pgrondo-python", "pgqueuer", 4),
        ("drain-256", "pgrondo-node", "graphile-worker", 1.5),
        ("drain-16", "pgrondo", BEST, 3),
        ("steady", "pgrondo", BEST, 3),
        ("bulk", "pgrondo", "floor", 0.9),
        ("singles", "pgrondo", "floor", 0.6),
        ("singles", "pgrondo", BEST, 1),
    ):
        yield Line(f"{cell}: {ours} against {other}", ratio(cell, ours, other), least)
    for cell, other, name, most in (
        ("pickup", BEST, "p50_ms", 1),
        ("pickup", BEST, "p99_ms", 1),
        ("bulk", "floor", "wal_bytes", 1.2),
        ("singles", "floor", "wal_bytes", 2.5),
    ):
        yield Line(f"{cell}: {name} against {other}", ratio(cell, "pgrondo", other, name), 0, most)


def against_baseline(results: Results) -> Iterator[Line]:
    names = {"pickup": "p50_ms", "idle": "tx_per_s"}
    for cell, result in results.items():
        for twin in result["sides"]:
            if (side := twin.removesuffix(BASELINE)) != twin:
                title = PLAIN_TITLES.get(side, PLAIN_TITLES.get(cell, cell))
                title += LANGUAGES.get(side, "")
                bounds = (0.0, 1 + TIE) if cell in names else (1 - TIE, math.inf)
                yield Line(title, ratio(cell, side, twin, names.get(cell, "per_s")), *bounds)


def measured(results: Results, lines: Iterable[Line]) -> Iterator[tuple[Line, float, str]]:
    """Leaves out what was not run. What failed has no value, and says why."""
    for line in lines:
        try:
            yield line, *line.measure(results)
        except NotRun:
            continue
        except Missing as missing:
            yield line, math.nan, str(missing)


def table(results: Results, lines: Iterable[Line]) -> str:
    return markdown(
        ["", "measured"], ([line.title, text] for line, _, text in measured(results, lines))
    )


def print_targets(results: Results) -> None:
    dashboard = Line(
        "the dashboard's slowest answer", alone("dashboard", "pages", "slowest_ms"), 0, 300
    )
    lines = [*everyday(), *features(), *costs(), dashboard, *plain(), *against_baseline(results)]
    for line, value, text in measured(results, lines):
        target = f"at least {line.least:g}" if line.least else f"at most {line.most:g}"
        verdict = "met" if line.least <= value <= line.most else "MISSED"
        if not line.least and line.most == math.inf:
            verdict = target = ""
        print(f"{verdict:<7}{target:<14}{line.title}: {text.replace('**', '')}")
