"""The builds of pgrondo that are measured, and the installation of the peers."""

import os
import shutil
import subprocess
import sys
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path
from typing import Any

BENCH = Path(__file__).resolve().parent.parent
ROOT = BENCH.parent


@dataclass(frozen=True)
class Build:
    root: Path
    # Where cargo builds the drivers and `pgrondo`.
    target: Path
    binary: Path

    def program(self, name: str) -> Path:
        return self.target / "release" / name


def run(*words: str | Path, **options: Any) -> bytes:
    done = subprocess.run(words, stdout=subprocess.PIPE, **options)
    if done.returncode != 0:
        sys.exit(f"error: this failed: {' '.join(map(str, words))}\n{done.stdout.decode()}")
    return bytes(done.stdout)


def this_tree() -> Build:
    target = Path(os.environ.get("CARGO_TARGET_DIR") or ROOT / "target").absolute()
    binary = Path(os.environ.get("PGRONDO_BIN") or target / "release/pgrondo").absolute()
    return Build(ROOT, target, binary)


def of_commit(revision: str) -> Build:
    """That commit's crates and SDKs, under this tree's drivers."""
    name = f"{revision}^{{commit}}"
    commit = run("git", "rev-parse", "--verify", "--short=7", name, cwd=ROOT).decode().strip()
    root = this_tree().target / "baselines" / commit
    if not root.exists():
        draft = root.with_suffix(".new")
        draft.mkdir(parents=True, exist_ok=True)
        run("tar", "-x", input=run("git", "archive", commit, cwd=ROOT), cwd=draft)
        draft.rename(root)
    # Cargo would take two checkouts that share a target directory for the same sources.
    return Build(root, root / "target", root / "target/release/pgrondo")


def install_node_peers() -> None:
    lock, installed = BENCH / "node/package-lock.json", BENCH / "node/node_modules/installed.json"
    if not installed.exists() or installed.read_bytes() != lock.read_bytes():
        run("npm", "ci", "--prefix", BENCH / "node", "--no-audit", "--no-fund", "--loglevel=error")
        shutil.copy(lock, installed)


def compile_for(build: Build, systems: Collection[str]) -> None:
    cargo = ("cargo", "build", "--release", "--target-dir", build.target, "--manifest-path")
    # Choosing a program, and not a package, keeps the dependencies' features and so their builds.
    drivers = ["--workspace", *(["--bins"] if "awa" in systems else ["--bin", "bench-drivers"])]
    if build.root == ROOT:
        drivers.append("--locked")
    else:
        shutil.copy2(BENCH / "Cargo.toml", build.root / "bench")
        shutil.copytree(BENCH / "rust", build.root / "bench/rust", dirs_exist_ok=True)
    run(*cargo, build.root / "bench/Cargo.toml", *drivers)
    if "pgrondo-node" in systems:
        run("npm", "run", "build", "--silent", cwd=build.root / "sdk/node")
    needs_binary = any(system.startswith("pgrondo-") for system in systems)
    if needs_binary and build.binary == build.program("pgrondo"):
        run(*cargo, build.root / "Cargo.toml", "--locked", "--bin", "pgrondo")
