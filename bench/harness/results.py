"""bench/results.json, which holds the latest run of each cell."""

import json
import os
import platform
import re
from datetime import date
from pathlib import Path
from typing import TypedDict

from . import systems
from .builds import BENCH
from .cell import Bench, Outcome

FILE = BENCH / "results.json"
SHOWN_SETTINGS = ("shared_buffers", "max_wal_size", "fsync", "synchronous_commit")


class CellResult(TypedDict):
    machine: dict[str, str]
    sides: dict[str, Outcome]


Results = dict[str, CellResult]


def load() -> Results:
    results: Results = json.loads(FILE.read_text()) if FILE.exists() else {}
    return results


def save(cell: str, result: CellResult) -> None:
    draft = FILE.with_suffix(".json.new")
    draft.write_text(json.dumps(load() | {cell: result}, indent=1) + "\n")
    draft.replace(FILE)


def processor() -> str:
    info = Path("/proc/cpuinfo")
    named = re.search(r"model name\s*: (.*)", info.read_text()) if info.exists() else None
    return named[1] if named else platform.processor() or platform.machine()


def machine(bench: Bench, *, private: bool) -> dict[str, str]:
    def setting(name: str) -> str:
        return str(bench.server.value("SELECT current_setting(%s)", name))

    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    sharing = ", shared by PostgreSQL, producers and workers" if private else ", for the drivers"
    return {
        "CPU": processor(),
        "cores": f"{cores}{sharing}",
        "PostgreSQL": setting("server_version").split()[0],
        "settings": ", ".join(f"`{name}` {setting(name)}" for name in SHOWN_SETTINGS),
        **systems.versions(),
        **({"baseline": bench.baseline.root.name} if bench.baseline else {}),
        "scale": f"{bench.scale:g}",
        "date": date.today().isoformat(),
    }
