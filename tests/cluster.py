"""Servers that a test makes for itself, to crash, replicate and promote, and a pooler for them."""

import contextlib
import os
import pwd
import shutil
import signal
import socket
import subprocess
import tempfile
from pathlib import Path

import psycopg
from engine import wait_until

# With fsync off a server still survives a kill, because the kernel keeps what was written.
SETTINGS = {
    "fsync": "off",
    "listen_addresses": "127.0.0.1",
    "unix_socket_directories": "",
    "wal_retrieve_retry_interval": "100ms",
    "wal_keep_size": "512MB",
    "max_wal_size": "256MB",
}


def account():
    """What makes a process, or a file, another user's: servers refuse to run as root."""
    if os.geteuid() != 0:
        return {}
    nobody = pwd.getpwnam("nobody")
    return {"user": nobody.pw_uid, "group": nobody.pw_gid}


@contextlib.contextmanager
def server_folder():
    with tempfile.TemporaryDirectory(prefix="pgrondo-cluster-") as folder:
        if owner := account():
            shutil.chown(folder, **owner)
        yield Path(folder)


def unused_port():
    """It lies below the ports of outgoing connections, which could take it during a restart."""
    while True:
        port = 15000 + int.from_bytes(os.urandom(2)) % 15000
        with socket.socket() as probe, contextlib.suppress(OSError):
            probe.bind(("127.0.0.1", port))
            return port


def children_of(pid):
    found = subprocess.run(["pgrep", "-P", str(pid)], capture_output=True, text=True)
    return [int(child) for child in found.stdout.split()]


def send(pid, number):
    with contextlib.suppress(ProcessLookupError):
        os.kill(pid, number)


def answers(url):
    try:
        psycopg.connect(url, connect_timeout=10).close()
    except psycopg.OperationalError:
        return False
    return True


class Server:
    """One data directory and one port. Every role is trusted unless `require_tls` is called."""

    def __init__(self, folder, programs=None):
        self.programs = Path(programs or os.environ["PGRONDO_PG_BIN"])
        self.folder = folder
        self.port = unused_port()
        self.data = folder / f"data-{self.port}"
        self.log = folder / f"postgres-{self.port}.log"
        self.url = f"postgres://postgres@127.0.0.1:{self.port}/postgres"
        self.process = None

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.stop(signal.SIGQUIT)

    def run(self, *command):
        done = subprocess.run(command, cwd=self.folder, capture_output=True, text=True, **account())
        assert done.returncode == 0, done.stderr

    def create(self, **settings):
        options = ["-U", "postgres", "-A", "trust", "-E", "UTF8", "--no-locale", "--no-sync"]
        self.run(self.programs / "initdb", "-D", self.data, *options)
        self.configure(**SETTINGS | settings)
        return self

    def configure(self, **settings):
        with (self.data / "postgresql.conf").open("a") as file:
            file.writelines(f"{name} = '{value}'\n" for name, value in settings.items())

    def require_tls(self):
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

    def follow(self, primary):
        """Starts afresh as a standby."""
        shutil.rmtree(self.data, ignore_errors=True)
        options = ["-R", "--checkpoint=fast", "--no-sync", "--no-manifest"]
        self.run(self.programs / "pg_basebackup", "-d", primary.url, "-D", self.data, *options)
        return self.start()

    def start(self):
        def is_up():
            # After a kill, a start fails until the last old backend has let go of the memory.
            if self.process is None or self.process.poll() is not None:
                command = [self.programs / "postgres", "-D", self.data, "-p", str(self.port)]
                with self.log.open("a") as log:
                    self.process = subprocess.Popen(
                        command,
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

    def stop(self, how=signal.SIGINT):
        if self.process:
            self.process.send_signal(how)
            self.process.wait()

    def kill(self):
        # Stopped first, so that it starts no backend that the list would miss.
        self.process.send_signal(signal.SIGSTOP)
        for child in children_of(self.process.pid):
            send(child, signal.SIGKILL)
        self.stop(signal.SIGKILL)

    def execute(self, *statements):
        """Returns the rows of the last."""
        with psycopg.connect(self.url, autocommit=True) as conn:
            for statement in statements:
                cursor = conn.execute(statement)
            return cursor.fetchall() if cursor.description is not None else None

    def promote(self):
        assert self.execute("SELECT pg_promote(true, 120)") == [(True,)]


@contextlib.contextmanager
def pooler(server, roles):
    """Runs PgBouncer in transaction mode, and yields its port."""
    port, users, settings = unused_port(), server.folder / "users", server.folder / "pooler.ini"
    users.write_text("".join(f'"{role}" ""\n' for role in roles))
    settings.write_text(
        f"[databases]\n* = host=127.0.0.1 port={server.port}\n"
        f"[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {port}\nunix_socket_dir =\n"
        f"auth_type = trust\nauth_file = {users}\npool_mode = transaction\n"
        "max_client_conn = 500\ndefault_pool_size = 12\nserver_login_retry = 1\n"
    )
    program = shutil.which("pgbouncer", path=os.environ["PATH"] + ":/usr/sbin")
    with (server.folder / "pooler.log").open("w") as log:
        process = subprocess.Popen([program, settings], stderr=log, **account())
    try:
        url = f"postgres://{roles[0]}@127.0.0.1:{port}/postgres"
        wait_until("PgBouncer is up", lambda: answers(url))
        yield port
    finally:
        process.kill()
        process.wait()
