"""The one way that Python starts PostgreSQL: a server to keep quiet, crash or replicate."""

import contextlib
import os
import shutil
import signal
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Self

import psycopg

from .processes import account, children_of, send, unused_port
from .programs import find_programs
from .waiting import wait_until

# With fsync off a server still survives a kill, because the kernel keeps what was written.
SETTINGS: dict[str, object] = {
    "fsync": "off",
    "listen_addresses": "127.0.0.1",
    "unix_socket_directories": "",
    "wal_retrieve_retry_interval": "100ms",
}


@contextlib.contextmanager
def server_folder() -> Iterator[Path]:
    with tempfile.TemporaryDirectory(prefix="pgrondo-server-") as folder:
        if owner := account():
            shutil.chown(folder, **owner)
        yield Path(folder)


def answers(url: str) -> bool:
    try:
        psycopg.connect(url, connect_timeout=10).close()
    except psycopg.OperationalError:
        return False
    return True


class Server:
    """One data directory and one port. Every role is trusted unless `require_tls` is called."""

    def __init__(self, folder: Path, programs: Path | None = None) -> None:
        self.programs = find_programs(programs)
        self.folder = folder
        self.port = unused_port()
        self.data = folder / f"data-{self.port}"
        self.log = folder / f"postgres-{self.port}.log"
        self.url = f"postgres://postgres@127.0.0.1:{self.port}/postgres"
        self.process: subprocess.Popen[bytes] | None = None

    def __enter__(self) -> Self:
        # If we are killed, its input ends, and it stops the server and removes its files.
        script = 'read -r _; "$0" stop -m immediate -D "$1"; rm -rf "$1" "$2"; rmdir "$PWD"'
        self.guardian = subprocess.Popen(
            ["sh", "-c", script, self.programs / "pg_ctl", self.data, self.log],
            cwd=self.folder,
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
            **account(),
        )
        return self

    def __exit__(self, *_: object) -> None:
        self.stop(signal.SIGQUIT)
        self.guardian.kill()
        self.guardian.communicate()

    def run(self, *command: str | Path) -> None:
        done = subprocess.run(command, cwd=self.folder, capture_output=True, text=True, **account())
        assert done.returncode == 0, done.stderr

    def create(self, **settings: object) -> Self:
        options = ["-U", "postgres", "-A", "trust", "-E", "UTF8", "--no-locale", "--no-sync"]
        self.run(self.programs / "initdb", "-D", self.data, *options)
        self.configure(**SETTINGS | settings)
        return self

    def configure(self, **settings: object) -> None:
        with (self.data / "postgresql.conf").open("a") as file:
            file.writelines(f"{name} = '{value}'\n" for name, value in settings.items())

    def require_tls(self) -> Path:
        """All but the superuser need TLS and SCRAM. Returns the authority's certificate."""
        new_key = ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:prime256v1", "-nodes"]
        request = ["openssl", "req", "-x509", "-days", "2", *new_key]
        self.run(*request, "-subj", "/CN=authority", "-keyout", "ca.key", "-out", "ca.crt")
        self.run(
            *(*request, "-subj", "/CN=server", "-CA", "ca.crt", "-CAkey", "ca.key"),
            *("-addext", "subjectAltName=IP:127.0.0.1", "-addext", "basicConstraints=CA:FALSE"),
            *("-keyout", self.data / "server.key", "-out", self.data / "server.crt"),
        )
        self.configure(ssl="on")
        (self.data / "pg_hba.conf").write_text(
            "host all postgres 127.0.0.1/32 trust\n"
            "host replication postgres 127.0.0.1/32 trust\n"
            "hostssl all all 127.0.0.1/32 scram-sha-256\n"
        )
        return self.folder / "ca.crt"

    def follow(self, primary: "Server") -> Self:
        """Starts afresh as a standby."""
        shutil.rmtree(self.data, ignore_errors=True)
        options = ["-R", "--checkpoint=fast", "--no-sync", "--no-manifest"]
        self.run(self.programs / "pg_basebackup", "-d", primary.url, "-D", self.data, *options)
        return self.start()

    def start(self) -> Self:
        def is_up() -> bool:
            # After a kill, a start fails until the last old backend has let go of the memory.
            if self.process is None or self.process.poll() is not None:
                with self.log.open("a") as log:
                    self.process = subprocess.Popen(
                        [self.programs / "postgres", "-D", self.data, "-p", str(self.port)],
                        cwd=self.folder,
                        stdin=subprocess.DEVNULL,
                        stdout=log,
                        stderr=log,
                        start_new_session=True,
                        **account(),
                    )
            return answers(self.url)

        try:
            wait_until("the server is up", is_up, 120)
        except AssertionError as error:
            error.add_note(self.log.read_text()[-2000:])
            raise
        return self

    def stop(self, how: int = signal.SIGINT) -> None:
        if self.process:
            self.process.send_signal(how)
            self.process.wait()

    def kill(self) -> None:
        assert self.process, "the server was never started"
        # Stopped first, so that it starts no backend that the list would miss.
        self.process.send_signal(signal.SIGSTOP)
        for child in children_of(self.process.pid):
            send(child, signal.SIGKILL)
        self.stop(signal.SIGKILL)

    def crash(self, backend_pid: int) -> None:
        """The server answers a killed backend by ending all others and replaying its log."""
        with contextlib.closing(psycopg.connect(self.url, autocommit=True)) as witness:

            def has_crashed() -> bool:
                with contextlib.suppress(psycopg.OperationalError):
                    witness.execute("SELECT 1")
                return witness.broken

            os.kill(backend_pid, signal.SIGKILL)
            wait_until("the server crashes", has_crashed)
        wait_until("the server is back", lambda: answers(self.url))

    def execute(self, *statements: str) -> list[tuple[Any, ...]] | None:
        """Returns the rows of the last."""
        with psycopg.connect(self.url, autocommit=True) as conn:
            for statement in statements:
                cursor = conn.execute(statement)
            return cursor.fetchall() if cursor.description is not None else None

    def promote(self) -> None:
        assert self.execute("SELECT pg_promote(true, 120)") == [(True,)]


@contextlib.contextmanager
def private_server(programs: Path | None = None, **settings: object) -> Iterator[Server]:
    """A running server, which is removed afterwards."""
    with server_folder() as folder, Server(folder, programs) as server:
        yield server.create(**settings).start()
