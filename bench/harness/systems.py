"""The systems that are measured: how each is installed, built and started."""

import importlib.metadata
import json
import os
import shutil
import subprocess
import sys
import sysconfig
import tomllib
from collections.abc import Collection
from pathlib import Path

BENCH = Path(__file__).resolve().parent.parent
ROOT = BENCH.parent

PEERS = ("awa", "graphile-worker", "pgmq", "pg-boss", "pgqueuer")
QUEUES = ("pgrondo", *PEERS)
SUPERVISED = ("pgrondo-python", "pgrondo-node")

NODE = BENCH / "node/node_modules/node/bin/node"
PGMQ_SQL = Path(sysconfig.get_path("purelib")) / "pgmq/sql"


def released(workspace: Path, program: str) -> Path:
    target = os.environ.get("CARGO_TARGET_DIR") or workspace / "target"
    return Path(target).absolute() / "release" / program


def pgrondo_binary() -> Path:
    return Path(os.environ.get("PGRONDO_BIN") or released(ROOT, "pgrondo")).absolute()


def command(system: str) -> list[str | Path]:
    """What starts the system's driver, or a child of the supervisor."""
    match system:
        case "awa":
            return [released(BENCH, "bench-awa")]
        case "graphile-worker" | "pg-boss":
            return [NODE, BENCH / f"node/{system}.mjs"]
        case "pgqueuer":
            return [sys.executable, BENCH / "python/pgqueuer_driver.py"]
        case "pgrondo-python":
            return [sys.executable, BENCH / "python/tasks.py"]
        case "pgrondo-node":
            return [NODE, BENCH / "node/tasks.mjs"]
        case _:
            return [released(BENCH, "bench-drivers")]


def environment() -> dict[str, str]:
    """Without the user's own settings for pgrondo and pgqueuer, which would change the defaults."""
    kept = {k: v for k, v in os.environ.items() if not k.startswith(("PGRONDO_", "PGQUEUER_"))}
    return kept | {
        "NODE_ENV": "production",
        "PGMQ_SQL": str(PGMQ_SQL / "pgmq.sql"),
        "PYTHONPATH": str(ROOT / "sdk/python/src"),
    }


def build(systems: Collection[str]) -> None:
    def run(*words: str | Path) -> None:
        if subprocess.run(words, stdout=sys.stderr).returncode != 0:
            sys.exit(f"error: this failed: {' '.join(map(str, words))}")

    lock, installed = BENCH / "node/package-lock.json", BENCH / "node/node_modules/installed.json"
    if not installed.exists() or installed.read_bytes() != lock.read_bytes():
        run("npm", "ci", "--prefix", BENCH / "node", "--no-audit", "--no-fund", "--loglevel=error")
        shutil.copy(lock, installed)
    cargo = ("cargo", "build", "--release", "--locked", "--manifest-path")
    # Choosing a program, and not a package, keeps the dependencies' features and so their builds.
    programs = ["--bins"] if "awa" in systems else ["--bin", "bench-drivers"]
    run(*cargo, BENCH / "Cargo.toml", "--workspace", *programs)
    if "pgrondo-node" in systems:
        run("node", ROOT / "sdk/node/build.mjs")
    if set(SUPERVISED) & set(systems) and not os.environ.get("PGRONDO_BIN"):
        run(*cargo, ROOT / "Cargo.toml", "--bin", "pgrondo")


def versions() -> dict[str, str]:
    crates = tomllib.loads((BENCH / "Cargo.lock").read_text())["package"]
    crate = {package["name"]: package["version"] for package in crates}
    modules = json.loads((BENCH / "node/package.json").read_text())["dependencies"]
    return {
        "pgrondo": crate["pgrondo"],
        "awa": crate["awa"],
        "graphile-worker": modules["graphile-worker"],
        "pgmq": (PGMQ_SQL / "VERSION").read_text().strip(),
        "pg-boss": modules["pg-boss"],
        "pgqueuer": importlib.metadata.version("pgqueuer"),
        "Node": modules["node"],
        "Python": sys.version.split()[0],
    }
