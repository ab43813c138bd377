"""The systems that are measured, and how each is started."""

import importlib.metadata
import json
import os
import sys
import sysconfig
import tomllib
from pathlib import Path

from .builds import BENCH, Build

PEERS = ("awa", "bullmq", "graphile-worker", "pgmq", "pg-boss", "pgqueuer")
QUEUES = ("pgrondo", *PEERS)
# DBOS is made for workflows, so it is given only the everyday job and the job of three steps.
EVERYDAY_PEERS = (*PEERS, "dbos")
SUPERVISED = ("pgrondo-python", "pgrondo-node")
# The system of a side that runs the binary with neither SDK.
BINARY = "pgrondo-binary"

NODE = BENCH / "node/node_modules/node/bin/node"
PGMQ_SQL = Path(sysconfig.get_path("purelib")) / "pgmq/sql"


def command(system: str, build: Build) -> list[str | Path]:
    """What starts the system's driver, or a child of the supervisor."""
    match system:
        case "awa":
            return [build.program("bench-awa")]
        case "bullmq" | "graphile-worker" | "pg-boss":
            return [NODE, BENCH / f"node/{system}.mjs"]
        case "dbos" | "pgqueuer":
            return [sys.executable, BENCH / f"python/{system}_driver.py"]
        case "pgrondo-python":
            return [sys.executable, BENCH / "python/tasks.py"]
        case "pgrondo-node":
            return [NODE, BENCH / "node/tasks.mjs"]
        case _:
            return [build.program("bench-drivers")]


def environment(build: Build) -> dict[str, str]:
    """Without the user's own settings for these systems, which would change the defaults."""
    settings = ("PGRONDO_", "PGQUEUER_", "DBOS_")
    kept = {name: value for name, value in os.environ.items() if not name.startswith(settings)}
    return kept | {
        "BENCH_NODE_SDK": str(build.root / "sdk/node"),
        "NODE_ENV": "production",
        "PGMQ_SQL": str(PGMQ_SQL / "pgmq.sql"),
        "PYTHONPATH": str(build.root / "sdk/python/src"),
    }


def versions() -> dict[str, str]:
    crates = tomllib.loads((BENCH / "Cargo.lock").read_text())["package"]
    crate = {package["name"]: package["version"] for package in crates}
    modules = json.loads((BENCH / "node/package.json").read_text())["dependencies"]
    return {
        "pgrondo": crate["pgrondo"],
        "awa": crate["awa"],
        "BullMQ": modules["bullmq"],
        "Celery": importlib.metadata.version("celery"),
        "Django": importlib.metadata.version("django"),
        "DBOS": importlib.metadata.version("dbos"),
        "graphile-worker": modules["graphile-worker"],
        "pgmq": (PGMQ_SQL / "VERSION").read_text().strip(),
        "pg-boss": modules["pg-boss"],
        "pgqueuer": importlib.metadata.version("pgqueuer"),
        "Node": modules["node"],
        "Python": sys.version.split()[0],
    }
