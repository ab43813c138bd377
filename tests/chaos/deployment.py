"""The database side of a run: servers, roles, the schema, and the way that clients reach them."""

import subprocess
import time
from urllib.parse import quote

import psycopg
from engine import Session, wait_until
from kit.pooler import pooler
from kit.programs import binary
from kit.proxy import Proxy
from kit.server import Server, server_folder

from .disks import ServerOnDisks

ROLES = ("owner", "producer", "worker", "operator")
PASSWORD = "p@ss word"
PATIENCE = 120


class Site:
    """No role but the harness's own is a superuser, and none has a right on the database."""

    def __init__(
        self, stack, route="direct", programs=None, with_standby=True, on_disks=False, build=None
    ):
        self.route = route
        self.binary = build.binary if build else binary()
        folder, server = stack.enter_context(server_folder()), ServerOnDisks if on_disks else Server
        self.primary = stack.enter_context(server(folder, programs))
        self.standby = stack.enter_context(server(folder, programs)) if with_standby else None
        self.primary.create(
            max_connections=150,
            autovacuum_naptime="5s",
            wal_keep_size="512MB",
            max_wal_size="256MB",
        )
        self.query = "sslmode=disable"
        if route == "tls":
            authority = self.primary.require_tls()
            self.query = f"sslmode=verify-full&sslrootcert={authority}&channel_binding=require"
        self.primary.start().execute(
            *(f"CREATE ROLE {role} LOGIN PASSWORD '{PASSWORD}'" for role in ROLES),
            "CREATE SCHEMA pgrondo AUTHORIZATION owner",
            "CREATE SCHEMA app; GRANT USAGE ON SCHEMA app TO producer, worker",
            "CREATE TABLE app.sale (n bigint); GRANT INSERT ON app.sale TO producer",
            "CREATE TABLE app.effect (n bigint); GRANT INSERT ON app.effect TO worker",
        )
        ports = [server.port for server in (self.primary, self.standby) if server]
        if route == "pgbouncer":
            ports = [stack.enter_context(pooler(self.primary, ROLES))]
        self.proxy = stack.enter_context(Proxy(ports))
        self.command("migrate").check_returncode()
        for role in ROLES[1:]:
            self.command("grant", role, role).check_returncode()

    def url(self, role, ports=None):
        hosts = ",".join(f"127.0.0.1:{port}" for port in ports or self.proxy.ports)
        query = f"{self.query}&target_session_attrs=read-write"
        return f"postgres://{role}:{quote(PASSWORD)}@{hosts}/postgres?{query}"

    def command(self, *args):
        command = [self.binary, "--database-url", self.url("owner"), *args]
        return subprocess.run(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE)

    def replicate_synchronously(self):
        self.standby.follow(self.primary)
        self.set_standby_names("*")
        in_sync = (
            "SELECT FROM pg_stat_replication WHERE sync_state = 'sync' AND state = 'streaming'"
        )
        wait_until("the standby is synchronous", lambda: self.primary.execute(in_sync), PATIENCE)
        # Once this commit is confirmed, so is everything before it.
        self.primary.execute("INSERT INTO app.sale VALUES (0)")

    def set_standby_names(self, names):
        self.primary.execute(
            f"ALTER SYSTEM SET synchronous_standby_names = '{names}'", "SELECT pg_reload_conf()"
        )

    def fail_over(self):
        self.primary.kill()
        self.standby.promote()
        self.primary, self.standby = self.standby, self.primary
        self.set_standby_names("")


class Caller:
    """A connection that comes back after any fault. `url` gives the address to try."""

    def __init__(self, url):
        self.url = url
        self.session = None

    def attempt(self, work):
        """Raises OperationalError if the connection fails, or the server's disk is full."""
        try:
            if self.session is None:
                self.session = Session(self.url())
                # Behind a pooler, other clients would inherit it.
                self.session.run("RESET statement_timeout")
            return work(self.session)
        except psycopg.Error as error:
            is_lost = self.session is None or self.session.conn.broken
            self.close()
            if is_lost or isinstance(error, psycopg.errors.DiskFull):
                raise psycopg.OperationalError(error) from error
            raise AssertionError(f"the queue refused a call: {error}") from error

    def insist(self, work):
        deadline = time.monotonic() + PATIENCE
        while True:
            try:
                return self.attempt(work)
            except psycopg.OperationalError as error:
                assert time.monotonic() < deadline, f"the database stays away: {error}"
                time.sleep(0.05)

    def rows(self, sql, *params):
        return self.insist(lambda db: db.rows(sql, *params))

    def call(self, function, *params):
        return self.insist(lambda db: db.call(function, *params))

    def close(self):
        if self.session:
            self.session.conn.close()
        self.session = None
