"""Builds a commit from the git history, once, into the cache."""

import io
import os
import shutil
import subprocess
import sys
import tarfile

from kit.programs import CACHE, ROOT

from .releases import Build


def git(*args):
    done = subprocess.run(["git", "-C", ROOT, *args], stdout=subprocess.PIPE)
    if done.returncode != 0:
        sys.exit("error: this needs a clone whose history has the commit")
    return done.stdout


def build(commit):
    folder = CACHE / "releases" / commit
    built = Build(folder / "source", folder / "pgrondo")
    if not built.source.exists():
        partial = folder / "partial"
        shutil.rmtree(partial, ignore_errors=True)
        with tarfile.open(fileobj=io.BytesIO(git("archive", commit))) as archive:
            archive.extractall(partial)
        # Installing builds the package too.
        subprocess.run(
            ["npm", "ci", "--no-audit", "--no-fund"], cwd=partial / "sdk/node", check=True
        )
        partial.rename(built.source)
    if not built.binary.exists():
        compile_program(folder, "pgrondo", "--bin", "pgrondo")
    return built


def build_example(commit, package, name):
    """It lands where cargo would put it: in `examples` beside the binary."""
    folder = build(commit).binary.parent
    if not (folder / "examples" / name).exists():
        (folder / "examples").mkdir(exist_ok=True)
        compile_program(folder, f"examples/{name}", "--package", package, "--example", name)


def compile_program(folder, program, *selection):
    # In our own target directory, cargo would take these crates for ours.
    target = folder / "target"
    subprocess.run(
        ["cargo", "build", "--locked", *selection, "--target-dir", target],
        cwd=folder / "source",
        env=os.environ | {"CARGO_INCREMENTAL": "0"},
        check=True,
    )
    (target / "debug" / program).rename(folder / program)
    shutil.rmtree(target)
