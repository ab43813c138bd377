"""A coordinator and its nodes, with an application's tables and unprivileged roles."""

import subprocess
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from kit.programs import binary
from kit.server import Server, private_server
from kit.waiting import wait_until

ROLES = ("owner", "producer", "worker")
TENANTS = range(1, 25)
SETTINGS = {
    "shared_preload_libraries": "citus",
    "wal_level": "logical",
    "citus.shard_count": 6,
    "citus.recover_2pc_interval": "1s",
    "citus.node_conninfo": "sslmode=disable",
    "citus.local_hostname": "127.0.0.1",
}
TABLES = """
    SET ROLE owner;
    CREATE TABLE app.sale (tenant bigint, n bigint, PRIMARY KEY (tenant, n));
    CREATE TABLE app.effect (tenant bigint, n bigint, run text, PRIMARY KEY (tenant, run));
    SELECT create_distributed_table('app.sale', 'tenant');
    SELECT create_distributed_table('app.effect', 'tenant', colocate_with => 'app.sale');
    GRANT USAGE ON SCHEMA app TO producer, worker;
    GRANT INSERT ON app.sale TO producer;
    GRANT INSERT ON app.effect TO worker"""
HOMES = """
    SELECT tenant, 'node' || groupid FROM generate_series(%s, %s) tenant
    JOIN pg_dist_placement ON shardid = get_shard_id_for_distribution_column('app.sale', tenant)"""


class Cluster:
    def __init__(self, stack: ExitStack, programs: Path | None) -> None:
        self.stack, self.programs = stack, programs
        self.coordinator = self.start_server()
        self.servers = {"coordinator": self.coordinator}
        self.coordinator.execute(
            f"SELECT citus_set_coordinator_host('127.0.0.1', {self.coordinator.port})",
            *(f"CREATE ROLE {role} LOGIN" for role in ROLES),
            "CREATE SCHEMA app AUTHORIZATION owner",
        )
        self.add_node()
        self.add_node()
        self.coordinator.execute(TABLES)

    def start_server(self) -> Server:
        server = self.stack.enter_context(private_server(self.programs, **SETTINGS))
        server.execute("CREATE EXTENSION citus")
        return server

    def add_node(self) -> str:
        server = self.start_server()
        self.rows(f"SELECT citus_add_node('127.0.0.1', {server.port})")
        # Citus passes this on to the nodes that it has now, and not to later ones.
        self.rows("GRANT CREATE ON DATABASE postgres TO owner")
        [(group,)] = self.rows(f"SELECT groupid FROM pg_dist_node WHERE nodeport = {server.port}")
        self.servers[f"node{group}"] = server
        return f"node{group}"

    def fail_over(self, name: str) -> None:
        """Kills a node, and puts its synchronous standby in its place, on another port."""
        old = self.servers[name]
        new = self.stack.enter_context(Server(old.folder, self.programs)).follow(old)
        old.execute("ALTER SYSTEM SET synchronous_standby_names = '*'", "SELECT pg_reload_conf()")
        in_step = "SELECT FROM pg_stat_replication WHERE sync_state = 'sync'"
        wait_until("the standby is in step", lambda: old.execute(in_step))
        # Once this has returned, the standby also has what was committed before it was waited for.
        old.execute("SELECT pg_logical_emit_message(true, 'in step', '')")
        old.kill()
        new.promote()
        self.servers[name] = new
        self.rows(
            f"SELECT citus_update_node(nodeid, '127.0.0.1', {new.port}) "
            f"FROM pg_dist_node WHERE nodeport = {old.port}"
        )
        behind = "SELECT FROM pg_dist_node WHERE hasmetadata AND NOT metadatasynced"
        wait_until("every node has heard of it", lambda: not self.rows(behind))

    def rows(self, sql: str, on: str = "coordinator") -> list[tuple[Any, ...]]:
        return self.servers[on].execute(sql) or []

    def everywhere(self, sql: str) -> list[tuple[Any, ...]]:
        return [row for name in self.servers for row in self.rows(sql, name)]

    def homes(self) -> dict[int, str]:
        """Each tenant's node, by Citus's own word."""
        return dict(self.rows(HOMES % (TENANTS[0], TENANTS[-1])))

    def shard_of(self, tenant: object, table: str = "app.sale") -> int:
        return self.rows(f"SELECT get_shard_id_for_distribution_column('{table}', '{tenant}')")[0][
            0
        ]

    def move(self, shard: int, to: str, mode: str = "force_logical") -> None:
        [(port,)] = self.rows(f"SELECT nodeport FROM citus_shards WHERE shardid = {shard}")
        ends = f"'127.0.0.1', {port}, '127.0.0.1', {self.servers[to].port}"
        self.rows(f"SELECT citus_move_shard_placement({shard}, {ends}, '{mode}')")

    def url(self, role: str, on: str = "coordinator") -> str:
        return f"postgres://{role}@127.0.0.1:{self.servers[on].port}/postgres"

    def command(
        self, *args: str, role: str = "owner", on: str = "coordinator"
    ) -> subprocess.CompletedProcess[str]:
        command = [binary(), "--database-url", self.url(role, on), *args]
        return subprocess.run(command, capture_output=True, text=True)

    def succeed(self, *args: str, role: str = "owner") -> str:
        done = self.command(*args, role=role)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    def install(self) -> str:
        return self.succeed("citus", "install", "--table=app.sale")
