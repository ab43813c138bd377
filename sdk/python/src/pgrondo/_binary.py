"""Finds the `pgrondo` program, which holds the worker and the schema's SQL."""

import os
import shutil
import subprocess
import sysconfig
from collections.abc import Mapping

URL_PREFIX = "PGRONDO_NAMED_URL_"


def find() -> str:
    """`PGRONDO_BIN`, else the one in this Python's environment, else the one in `PATH`."""
    if chosen := os.environ.get("PGRONDO_BIN"):
        if found := shutil.which(chosen):
            return os.path.abspath(found)
        raise FileNotFoundError(f"PGRONDO_BIN is {chosen!r}, which is not a program")
    # A service often runs a virtual environment's Python without activating it.
    if found := shutil.which("pgrondo", path=sysconfig.get_path("scripts")) or shutil.which(
        "pgrondo"
    ):
        return os.path.abspath(found)
    raise FileNotFoundError(
        "the program `pgrondo` is not installed: install its wheel, pgrondo-cli, "
        "or name it in PGRONDO_BIN"
    )


def migration_sql(schema: str, *, pgmq: bool = False) -> str:
    """The one statement that installs or upgrades the schema."""
    command = [find(), "migrate", "--sql", f"--schema={schema}", *["--pgmq"] * pgmq]
    done = subprocess.run(command, capture_output=True, encoding="utf-8")
    if done.returncode != 0:
        raise RuntimeError(f"`pgrondo migrate --sql` failed: {done.stderr.strip()}")
    return done.stdout


def name_databases(urls: Mapping[str, str]) -> tuple[list[str], dict[str, str]]:
    """Flags and variables that give these databases, with no password on the command line."""
    flags = [f"--database={name}=env:{URL_PREFIX}{n}" for n, name in enumerate(urls)]
    return flags, {f"{URL_PREFIX}{n}": url for n, url in enumerate(urls.values())}
