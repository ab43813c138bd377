"""Sets what the database holds at the end against what it told producers and handlers."""

import collections
from dataclasses import dataclass


@dataclass
class Evidence:
    """A job goes by the number that its producer gave it, because its id is under test."""

    acknowledged: dict[int, int]
    journal: str
    # The rest is from the database. A purchase commits together with its job, and has its kind.
    purchases: dict[int, str]
    effects: list[tuple[int, str]]
    enqueued: int
    completed: int


def check(seen: Evidence) -> tuple[dict[str, int], dict[str, list[int]]]:
    """Returns some figures, and for each sort of breach the numbers or ids of its jobs."""
    noted: dict[str, dict[int, list[str]]] = collections.defaultdict(
        lambda: collections.defaultdict(list)
    )
    owners = collections.defaultdict(set)
    for n, job_id in seen.acknowledged.items():
        owners[job_id].add(n)
    overlapped, reopened = set(), set()
    for line in seen.journal.splitlines():
        event, number, id_text, value = line.split()
        n = int(number)
        owners[int(id_text)].add(n)
        if event in ("end", "stop") and noted["start"][n][-1] != value:
            overlapped.add(n)
        if event == "start" and n in noted["effect"]:
            reopened.add(n)
        noted[event][n].append(value)
    effects = collections.defaultdict(list)
    for n, run in seen.effects:
        effects[n].append(run)

    def is_done(n: int) -> bool:
        return n in seen.purchases and n in (
            noted["end"] if seen.purchases[n] == "work" else effects
        )

    figures = {
        "jobs acknowledged": len(seen.acknowledged),
        "jobs committed with no answer": len(seen.purchases.keys() - seen.acknowledged.keys()),
        "effects": len(seen.effects),
        "steps": len(noted["step"]),
        "plain jobs that ran again": sum(
            len(runs) > 1 and seen.purchases.get(n) == "work" for n, runs in noted["start"].items()
        ),
    }
    miscount = abs(seen.enqueued - len(seen.purchases)) + abs(seen.completed - len(seen.purchases))
    return figures, {
        "jobs lost": [n for n in {*seen.acknowledged, *seen.purchases} if not is_done(n)],
        "jobs that ran with no commit": [n for n in noted["start"] if n not in seen.purchases],
        "ids given to two jobs": [job_id for job_id, ns in owners.items() if len(ns) > 1],
        "jobs in two runs at once": list(overlapped),
        "steps that changed": [n for n, values in noted["step"].items() if len(set(values)) > 1],
        "effects lost": [n for n, runs in noted["effect"].items() if runs[0] not in effects[n]],
        "effects repeated": [n for n, runs in effects.items() if len(runs) > 1],
        "jobs that ran after completing": list(reopened),
        "tallies that are wrong": [miscount] * bool(miscount),
    }
