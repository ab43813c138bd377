"""What is checked on a quiet cluster, in this order. The second check installs pgrondo."""

import contextlib
import json
import os
import subprocess
import tempfile
from collections.abc import Callable
from pathlib import Path
from urllib.request import ProxyHandler, build_opener
from uuid import UUID

import pgrondo
import psycopg
import pytest
from kit.processes import unused_port
from kit.programs import ROOT, binary
from kit.waiting import wait_until

from .cluster import TENANTS, Cluster

QUEUE = "unserved"
UUID_TENANT = UUID("c0ffee00-0000-4000-8000-000000000000")


def nodes_of(cluster: Cluster, ids: list[int]) -> list[str | None]:
    sql = f"SELECT id FROM pgrondo.jobs WHERE queue = '{QUEUE}'"
    found = {id: name for name in cluster.servers for (id,) in cluster.rows(sql, name)}
    return [found.get(id) for id in ids]


def plain_migrate_stays_on_the_coordinator(cluster: Cluster) -> None:
    script, notices = cluster.succeed("migrate", "--sql", "--pgmq"), []
    with psycopg.connect(cluster.url("owner")) as conn:
        conn.add_notice_handler(lambda notice: notices.append(notice.severity_nonlocalized))
        conn.execute(script.encode())
        assert conn.execute("SHOW citus.enable_ddl_propagation").fetchall() == [("on",)]
        conn.rollback()
    assert "WARNING" not in notices
    cluster.succeed("migrate")
    schemas = cluster.everywhere("SELECT count(*) FROM pg_namespace WHERE nspname = 'pgrondo'")
    assert schemas == [(1,), (0,), (0,)]


def one_command_installs_on_every_node(cluster: Cluster) -> None:
    cluster.succeed("grant", "producer", "producer")
    assert cluster.install().count("installed at") == 2
    cluster.succeed("grant", "worker", "worker")
    assert cluster.command("grant", "worker", "reader", on="node1").returncode == 0
    cluster.succeed("migrate")
    assert cluster.install().count("up to date") == 3


def mistakes_are_named(cluster: Cluster) -> None:
    cluster.rows("CREATE TABLE app.local (tenant bigint)")
    for table, on, complaint in [
        ("app.none", "coordinator", "there is no table"),
        ("app.local", "coordinator", "is not distributed"),
        ("app.sale", "node1", "connect to the cluster's coordinator"),
    ]:
        done = cluster.command("citus", "install", f"--table={table}", on=on)
        assert (done.returncode, complaint in done.stderr) == (2, True), done.stderr
    with psycopg.connect(cluster.url("producer"), autocommit=True) as conn:
        for options, complaint in [
            ({"tenant": "acme"}, "invalid input syntax for type bigint"),
            ({"tenant": [1]}, "a number or a string"),
            ({"tenant": 1, "priority": 9}, "priority"),
        ]:
            with pytest.raises(psycopg.Error, match=complaint):
                pgrondo.App().enqueue(conn, "k", **options)
    cluster.coordinator.execute("CREATE ROLE guest LOGIN", "GRANT USAGE ON SCHEMA pgrondo TO guest")
    with (
        psycopg.connect(cluster.url("guest")) as conn,
        pytest.raises(psycopg.Error, match="denied"),
    ):
        conn.execute("SELECT pgrondo.citus_enqueue(1, 'k')")


def every_way_to_enqueue_reaches_the_tenants_node(cluster: Cluster) -> None:
    app, homes = pgrondo.App(), list(map(cluster.homes().get, TENANTS))
    assert set(homes) == {"node1", "node2"}
    each = "SELECT pgrondo.citus_enqueue(t, 'k', '{}', %s) FROM unnest(%s::bigint[]) t"
    jobs = [pgrondo.NewJob("k", {}, {"queue": QUEUE, "tenant": it}) for it in (*TENANTS, None)]
    for on in ("coordinator", "node1"):
        with psycopg.connect(cluster.url("producer", on)) as conn:
            conn.execute("SET plan_cache_mode = force_generic_plan")
            ids = [id for (id,) in conn.execute(each, [QUEUE, list(TENANTS)])]
            ids += [app.enqueue(conn, "k", queue=QUEUE, tenant=tenant) for tenant in TENANTS]
            ids += app.enqueue_jobs(conn, jobs)
            assert nodes_of(cluster, ids) == [None] * len(ids)
            named = "SELECT pgrondo.citus_database(t) FROM unnest(%s::bigint[]) t"
            assert [name for (name,) in conn.execute(named, [list(TENANTS)])] == homes
        assert nodes_of(cluster, ids) == [*homes * 3, on]

    program = Path(__file__).with_name("producer.mjs").read_text()
    printed = subprocess.check_output(
        ["node", "--input-type=module", "-e", program, *map(str, TENANTS)],
        cwd=ROOT / "sdk/node",
        env=os.environ | {"DATABASE_URL": cluster.url("producer")},
    )
    assert nodes_of(cluster, json.loads(printed)) == homes * 2

    # The command enqueues through the Rust library.
    for tenant in map(homes.index, ("node1", "node2")):
        flags = [f"--queue={QUEUE}", f'--options={{"tenant": {TENANTS[tenant]}}}', "--json"]
        added = json.loads(cluster.succeed("enqueue", "k", *flags, role="producer"))
        assert nodes_of(cluster, [added["id"]]) == [homes[tenant]]
        with tempfile.NamedTemporaryFile("w", suffix=".jsonl") as file:
            print("{}\n{}", file=file, flush=True)
            cluster.succeed("enqueue", "bulk", *flags, f"--file={file.name}", role="producer")
        assert len(cluster.rows("SELECT FROM pgrondo.jobs WHERE kind = 'bulk'", homes[tenant])) == 2


def a_duplicate_is_told_and_an_id_is_unknown_elsewhere(cluster: Cluster) -> None:
    app = pgrondo.App()
    with psycopg.connect(cluster.url("producer"), autocommit=True) as conn:
        first, second = (
            app.enqueue(conn, "k", queue=QUEUE, tenant=1, unique_key="u") for _ in "ab"
        )
        assert (first, first.duplicate, second.duplicate) == (second, False, True)
    known = cluster.everywhere(f"SELECT FROM pgrondo.jobs WHERE id = {first}")
    assert len(known) == 1
    assert len(cluster.everywhere("SELECT id FROM pgrondo.jobs")) == len(
        set(cluster.everywhere("SELECT id FROM pgrondo.jobs"))
    )


def the_commands_cover_every_node(cluster: Cluster) -> None:
    report = json.loads(cluster.succeed("--citus", "queues", "list", "--json"))
    assert [each["database"] for each in report["databases"]] == list(cluster.servers)
    [(id,)] = cluster.rows("SELECT max(id) FROM pgrondo.jobs", "node2")
    cluster.succeed("jobs", "cancel", f"node2:{id}", "--citus")
    state = cluster.rows(f"SELECT state FROM pgrondo.jobs WHERE id = {id}", "node2")
    assert state == [("cancelled",)]
    cluster.succeed("grant", "guest", "reader", "--citus")
    cluster.succeed("jobs", "list", "--citus", role="guest")


def the_dashboard_covers_every_node(cluster: Cluster) -> None:
    address = f"127.0.0.1:{unused_port()}"

    def ask(path: str, body: object = None) -> str:
        data = None if body is None else json.dumps(body).encode()
        with build_opener(ProxyHandler({})).open(f"http://{address}{path}", data) as answer:
            assert answer.status in (200, 201), path
            return answer.read().decode()

    def is_ready() -> bool:
        with contextlib.suppress(OSError):
            return bool(ask("/readyz"))
        return False

    command = [binary(), "--database-url", cluster.url("owner"), "serve", "--citus"]
    with subprocess.Popen([*command, f"--listen={address}"], stdout=subprocess.DEVNULL) as server:
        try:
            wait_until("the dashboard is up", is_ready)
            for name in cluster.servers:
                assert f"/db/{name}/" in ask("/")
                assert f'pgrondo_database_up{{database="{name}"}} 1' in ask("/metrics")
            tenant, home = next(iter(cluster.homes().items()))
            job = {"kind": "posted", "queue": QUEUE, "options": {"tenant": tenant}}
            id = json.loads(ask("/db/coordinator/api/jobs", job))["id"]
            assert nodes_of(cluster, [id]) == [home]
            assert json.loads(ask(f"/api/jobs/{home}:{id}"))["kind"] == "posted"
            assert "posted" in ask(f"/db/{home}/jobs/{id}")
            for verb, nodes in (("pause", 3), ("resume", 0)):
                ask(f"/api/queues/{QUEUE}/{verb}", {})
                paused = "SELECT FROM pgrondo.queues WHERE paused_at IS NOT NULL"
                assert len(cluster.everywhere(paused)) == nodes
        finally:
            server.terminate()


def tenants_of_another_type_and_schema_work(cluster: Cluster) -> None:
    for type, tenant in (("text", "o'brien"), ("uuid", UUID_TENANT)):
        cluster.coordinator.execute(
            "SET ROLE owner",
            f"CREATE TABLE app.by_{type} (tenant {type})",
            f"SELECT create_distributed_table('app.by_{type}', 'tenant')",
        )
        cluster.succeed("citus", "install", f"--table=app.by_{type}", "--schema=My Jobs")
        with psycopg.connect(cluster.url("owner"), autocommit=True) as conn:
            id = pgrondo.App(schema="My Jobs").enqueue(conn, "k", tenant=tenant)
            [(home,)] = conn.execute('SELECT "My Jobs".citus_database(%s)', [tenant])
        assert home != "coordinator"
        assert cluster.rows(f'SELECT kind FROM "My Jobs".jobs WHERE id = {id}', home) == [("k",)]


def a_node_that_lacks_pgrondo_is_named(cluster: Cluster, new: str) -> None:
    """For a node that was added after the checks."""
    cluster.move(cluster.shard_of(UUID_TENANT, "app.by_uuid"), new, "block_writes")
    refusal = pytest.raises(psycopg.Error, match=f"not installed on {new}")
    with psycopg.connect(cluster.url("owner")) as conn, refusal:
        pgrondo.App(schema="My Jobs").enqueue(conn, "k", tenant=UUID_TENANT)


CHECKS: list[Callable[[Cluster], None]] = [
    plain_migrate_stays_on_the_coordinator,
    one_command_installs_on_every_node,
    mistakes_are_named,
    every_way_to_enqueue_reaches_the_tenants_node,
    a_duplicate_is_told_and_an_id_is_unknown_elsewhere,
    the_commands_cover_every_node,
    the_dashboard_covers_every_node,
    tenants_of_another_type_and_schema_work,
]
