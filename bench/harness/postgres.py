"""Finds PostgreSQL's programs, and runs a private server with them."""

import os
import pwd
import re
import shutil
import socket
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

OLDEST_MAJOR = 14
PACKAGED = (
    "usr/lib/postgresql/*/bin",
    "usr/pgsql-*/bin",
    "opt/homebrew/opt/postgresql*/bin",
    "usr/local/opt/postgresql*/bin",
    "Applications/Postgres.app/Contents/Versions/*/bin",
)
SETTINGS = {
    "shared_buffers": "1GB",
    "max_wal_size": "4GB",
    "fsync": "on",
    "synchronous_commit": "on",
    "max_connections": "200",
    "listen_addresses": "127.0.0.1",
    "unix_socket_directories": "",
}


def major(programs: Path) -> int:
    if not all((programs / name).is_file() for name in ("postgres", "initdb", "pg_ctl")):
        return 0
    version = subprocess.check_output([programs / "postgres", "--version"], text=True)
    return int(re.findall(r"\d+", version)[0])


def candidates() -> Iterator[Path]:
    """In the order that `pgrondo dev` and the tests use."""
    if on_path := shutil.which("postgres"):
        yield Path(on_path).resolve().parent
    if shutil.which("pg_config"):
        found = subprocess.run(["pg_config", "--bindir"], capture_output=True, text=True)
        yield Path(found.stdout.strip())
    if conda := os.environ.get("CONDA_PREFIX"):
        yield Path(conda, "bin")
    for pattern in PACKAGED:
        yield from sorted(Path("/").glob(pattern), key=major, reverse=True)


def find_programs(chosen: Path | None) -> Path:
    for programs in [chosen] if chosen else candidates():
        if major(programs) >= OLDEST_MAJOR:
            return programs.absolute()
    where = f"in {chosen}" if chosen else "installed; name its bin directory with --pg-bin"
    sys.exit(f"error: PostgreSQL {OLDEST_MAJOR} or newer is not {where}")


def account() -> dict[str, Any]:
    """Servers refuse to run as root."""
    if os.geteuid() != 0:
        return {}
    nobody = pwd.getpwnam("nobody")
    return {"user": nobody.pw_uid, "group": nobody.pw_gid}


def unused_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return int(probe.getsockname()[1])


@contextmanager
def private_server(programs: Path) -> Iterator[str]:
    """Yields its URL."""
    with tempfile.TemporaryDirectory(prefix="pgrondo-bench-") as folder:
        data, log, port = Path(folder, "data"), Path(folder, "log"), unused_port()
        if owner := account():
            shutil.chown(folder, **owner)

        def run(program: str, *args: str | Path) -> None:
            words = [programs / program, "-D", data, *args]
            done = subprocess.run(words, cwd=folder, capture_output=True, text=True, **owner)
            if done.returncode != 0:
                logged = log.read_text()[-2000:] if log.exists() else ""
                sys.exit(f"error: {program} failed\n{done.stderr}{logged}")

        run("initdb", "-U", "postgres", "-A", "trust", "-E", "UTF8", "--no-locale", "--no-sync")
        with (data / "postgresql.conf").open("a") as file:
            file.writelines(f"{name} = '{value}'\n" for name, value in SETTINGS.items())
        try:
            run("pg_ctl", "-l", log, "-o", f"-p {port}", "start")
            yield f"postgres://postgres@127.0.0.1:{port}/postgres"
        finally:
            if (data / "postmaster.pid").exists():
                run("pg_ctl", "-m", "immediate", "stop")
