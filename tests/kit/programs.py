"""Where the programs under test, and PostgreSQL's, are."""

import os
import re
import shutil
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

ROOT = Path(__file__).parent.parent.parent.resolve()
# Not under target/: as root, a server runs as a user who may not reach the checkout.
CACHE = Path("/var/cache" if os.geteuid() == 0 else Path.home() / ".cache") / "pgrondo"

OLDEST_MAJOR = 14
PACKAGED = (
    "usr/lib/postgresql/*/bin",
    "usr/pgsql-*/bin",
    "opt/homebrew/opt/postgresql*/bin",
    "usr/local/opt/postgresql*/bin",
    "Applications/Postgres.app/Contents/Versions/*/bin",
)


def binary() -> Path:
    assert "PGRONDO_BIN" in os.environ, "run this through scripts/test, or set PGRONDO_BIN"
    return Path(os.environ["PGRONDO_BIN"]).resolve()


def major(programs: Path) -> int:
    """0 for a directory that holds no server."""
    if not all((programs / name).is_file() for name in ("postgres", "initdb", "pg_ctl")):
        return 0
    version = subprocess.check_output([programs / "postgres", "--version"], text=True)
    return int(re.findall(r"\d+", version)[0])


def installations() -> Iterator[Path]:
    """In the order that `pgrondo dev` uses."""
    if on_path := shutil.which("postgres"):
        yield Path(on_path).resolve().parent
    if shutil.which("pg_config"):
        found = subprocess.run(["pg_config", "--bindir"], capture_output=True, text=True)
        yield Path(found.stdout.strip())
    if conda := os.environ.get("CONDA_PREFIX"):
        yield Path(conda, "bin")
    for pattern in PACKAGED:
        yield from sorted(Path("/").glob(pattern), key=major, reverse=True)


def find_programs(chosen: Path | str | None = None) -> Path:
    """The chosen directory of PostgreSQL's programs, else `PGRONDO_PG_BIN`, else the system's."""
    chosen = chosen or os.environ.get("PGRONDO_PG_BIN")
    for programs in [Path(chosen)] if chosen else installations():
        if major(programs) >= OLDEST_MAJOR:
            return programs.absolute()
    where = f"in {chosen}" if chosen else "installed; name its bin directory in PGRONDO_PG_BIN"
    sys.exit(f"error: PostgreSQL {OLDEST_MAJOR} or newer is not {where}")


def programs_of(version: int) -> Path:
    """`PGRONDO_PG14_BIN`, else the system's, else conda-forge's build."""
    if chosen := os.environ.get(f"PGRONDO_PG{version}_BIN"):
        return Path(chosen)
    prefix = CACHE / f"pg{version}"
    for folder in (f"/usr/lib/postgresql/{version}", f"/usr/pgsql-{version}", prefix):
        if Path(folder, "bin/initdb").exists():
            return Path(folder, "bin")
    tool = shutil.which("micromamba") or shutil.which("conda")
    if not tool:
        sys.exit(
            f"install PostgreSQL {version} and set PGRONDO_PG{version}_BIN, or install micromamba"
        )
    create = [tool, "create", "-qy", "-p", str(prefix), "-c", "conda-forge"]
    subprocess.run([*create, f"postgresql={version}"], check=True, stdout=sys.stderr)
    return prefix / "bin"
