"""One supervisor over three servers, whose jobs have the same ids."""

import json
import os
import re
import signal
import socket
import subprocess
import sys
from contextlib import ExitStack
from urllib.request import ProxyHandler, build_opener

import psycopg
import pytest
from kit.proxy import Proxy
from kit.server import private_server
from kit.waiting import PATIENCE
from rig import HERE, ROOT, Program, Queue, Supervisor, app, wait_for
from ways import SECRET

NAMES = ["eu", "us", "asia"]
TASKS = {
    "python": [sys.executable, str(HERE / "children/databases.py")],
    "node": ["node", str(ROOT / "sdk/node/test/conformance-databases.mjs")],
}


class Fleet:
    def __init__(self, servers, conns):
        self.servers, self.conns = servers, conns
        self.urls = {name: server.url for name, server in servers.items()}
        self.env = {"URLS": json.dumps(self.urls), "JOBS_SECRET": SECRET, "no_proxy": "127.0.0.1"}

    def queues(self, queue):
        """The next job gets the same id in each."""
        queues = {name: Queue(conn, queue) for name, conn in self.conns.items()}
        last = {name: Queue(conn, "filler").add("x") for name, conn in self.conns.items()}
        for name, conn in self.conns.items():
            for _ in range(max(last.values()) - last[name]):
                Queue(conn, "filler").add("x")
        return queues

    def run(self, *arguments):
        flags = [f"--database={name}={url}" for name, url in self.urls.items()]
        return Supervisor("", *flags, *arguments, env=self.env)

    def schedules(self, prefix):
        query = "SELECT name FROM pgrondo.schedules WHERE starts_with(name, %s) ORDER BY 1"
        return [[row[0] for row in conn.execute(query, [prefix])] for conn in self.conns.values()]


@pytest.fixture(scope="module")
def fleet():
    with ExitStack() as stack:
        servers = {name: stack.enter_context(private_server()) for name in NAMES}
        conns = {}
        for name, server in servers.items():
            migrate = [os.environ["PGRONDO_BIN"], "migrate", "--database-url", server.url]
            subprocess.run(migrate, check=True)
            conns[name] = stack.enter_context(psycopg.connect(server.url, autocommit=True))
        yield Fleet(servers, conns)


def add_twins(queues, kind, **args):
    [id] = {queue.add(kind, args or {"home": name}) for name, queue in queues.items()}
    return id


def holders(folder):
    """The process of each `hold` that has started, by its database."""
    return {path.name.split("-")[0]: path.name.split("-")[2] for path in folder.glob("*-*-*")}


@pytest.mark.parametrize("way", ["child", "http"])
@pytest.mark.parametrize("language", TASKS)
def test_steps_children_feed_and_completion_go_to_the_jobs_database(fleet, language, way):
    queues = fleet.queues(f"{language}-{way}")
    id = add_twins(queues, "tour")
    flags = [f"--queue={language}-{way}", "--concurrency=4"]
    with ExitStack() as stack:
        if way == "http":
            listener = stack.enter_context(socket.create_server(("127.0.0.1", 0)))
            env = {**fleet.env, "LISTENER": str(listener.fileno())}
            stack.enter_context(Program("", TASKS[language], env, pass_fds=[listener.fileno()]))
            flags += [f"--url=http://127.0.0.1:{listener.getsockname()[1]}/"]
            stack.enter_context(fleet.run(*flags, "--secret-env=JOBS_SECRET"))
        else:
            flags += ["--jobs-per-child=4", "--", *TASKS[language]]
            stack.enter_context(fleet.run(*flags))
            each, one = f"{language}-each", f"{language}-one"
            declared = [[each], [each, one], [each]]
            wait_for("the schedules", lambda: fleet.schedules(language) == declared)
        for name, queue in queues.items():
            assert queue.result(id) == [name, id, name, name]
            feed = "SELECT value FROM pgrondo.feed(%s) WHERE type = 'emit'"
            assert queue.conn.execute(feed, [id]).fetchall() == [(name,)]


def test_a_command_is_told_its_jobs_database(fleet):
    queues = fleet.queues("exec")
    id = add_twins(queues, "any")
    script = 'printf "%s %s %s" "$PGRONDO_DATABASE" "$PGRONDO_JOB_ID" "$DATABASE_URL"'
    with fleet.run("--queue=exec", "--exec", "--until-empty", "--", "sh", "-c", script) as worker:
        assert worker.process.wait(PATIENCE) == 0
    for name, queue in queues.items():
        assert queue.result(id) == f"{name} {id} {fleet.urls[name]}"


@pytest.mark.parametrize("language", TASKS)
def test_one_child_runs_jobs_with_one_id_side_by_side(fleet, language, tmp_path):
    queues = fleet.queues(f"{language}-meet")
    flags = [f"--queue={language}-meet", "--jobs-per-child=8", "--max-children=1"]
    with fleet.run(*flags, "--", *TASKS[language]):
        # The first keeps its id, and the others get aliases.
        for name, queue in queues.items():
            id = queue.add("meet", {"folder": str(tmp_path)})
            wait_for("it starts", lambda name=name, id=id: any(tmp_path.glob(f"{name}-{id}-*")))
        assert len(set(holders(tmp_path).values())) == 1
        app.cancel(queues["us"].conn, id)
        assert queues.pop("us").ending(id)[0] == "cancelled"
        (tmp_path / "go").touch()
        for name, queue in queues.items():
            assert (queue.result(id), queue.job(id).attempt) == ([id, name], 1)
            feed = "SELECT value FROM pgrondo.feed(%s) WHERE type = 'emit'"
            assert queue.conn.execute(feed, [id]).fetchall() == [(name,)]


def test_no_child_without_aliases_holds_two_jobs_with_one_id(fleet, tmp_path):
    queues = fleet.queues("twins")
    id = add_twins(queues, "hold", folder=str(tmp_path))
    flags = ["--queue=twins", "--concurrency=8", "--jobs-per-child=8", "--lease=4s"]
    with fleet.run(*flags, "--max-children=2", "--", "env", "NO_ALIASES=1", *TASKS["python"]):
        wait_for("all three start", lambda: len(holders(tmp_path)) == 3)
        assert len(set(holders(tmp_path).values())) == 3
        chunked = [add_twins(queues, "together") for _ in range(8)]
        for name, queue in queues.items():
            assert [queue.result(n) for n in chunked] == [[name, n, name] for n in chunked]
        for name in ("us", "asia"):
            app.cancel(queues[name].conn, id)
            assert queues[name].ending(id)[0] == "cancelled"
        (tmp_path / "go").touch()
        assert queues["eu"].result(id) == "eu"
        assert queues["eu"].job(id).attempt == 1


def test_a_reload_adds_and_drains_databases_while_one_is_away(fleet, tmp_path):
    queues = fleet.queues("reload")
    with Proxy([fleet.servers["asia"].port]) as proxy:
        proxy.go_away()
        urls = fleet.urls | {"asia": f"postgres://postgres:hunter2@127.0.0.1:{proxy.ports[0]}/"}

        def write(**databases):
            (tmp_path / "pgrondo.toml").write_text(f"""
                pools.main.command = {json.dumps(TASKS["python"])}
                pools.main.queues = ["reload"]
                pools.main.concurrency = 2
                schedules.file-each = {{ spec = "0 0 1 1 *", kind = "leaf" }}
                schedules.file-one = {{ spec = "0 0 1 1 *", kind = "leaf", database = "us" }}
                [databases]
                {chr(10).join(f"{name} = '{url}'" for name, url in databases.items())}""")

        def reload(**databases):
            write(**databases)
            worker.process.send_signal(signal.SIGHUP)

        def get(path):
            address = re.search(r"http://[\d.:]+", worker.log.says("/metrics\n"))
            return build_opener(ProxyHandler({})).open(address[0] + path).read().decode()

        write(asia=urls["asia"], eu=urls["eu"])
        with Supervisor("", "--metrics=127.0.0.1:0", env=fleet.env, cwd=tmp_path) as worker:
            held = queues["eu"].add("hold", {"folder": str(tmp_path)})
            wait_for("the job starts", lambda: holders(tmp_path))
            wait_for("its trouble", lambda: "asia: waiting for the database" in get("/readyz"))
            assert "eu: ok" in get("/readyz")
            assert 'pgrondo_worker_ready{database="asia"} 0' in get("/metrics")
            assert 'pgrondo_worker_running{database="eu",queue="reload"} 1' in get("/metrics")

            reload(eu=urls["eu"], us="postgres://u:hunter2@127.0.0.1:port/")
            assert re.search("not reloaded: .*database us", worker.log.says("not reloaded"))
            reload(asia=urls["asia"], us=urls["us"])
            assert queues["us"].result(queues["us"].add("leaf")) == "us"
            assert "eu: the database was removed" in get("/readyz")
            late = queues["eu"].add("leaf")
            (tmp_path / "go").touch()
            assert queues["eu"].result(held) == "eu"
            wait_for("it forgets eu", lambda: '"eu"' not in get("/metrics"))
            assert queues["eu"].job(late).state == "ready"

            proxy.come_back()
            assert queues["asia"].result(queues["asia"].add("leaf")) == "asia"
            declared = [["file-each"], ["file-each", "file-one"], ["file-each"]]
            wait_for("the schedules", lambda: fleet.schedules("file") == declared)
            assert "hunter2" not in worker.stop()


def test_a_database_that_is_renamed_keeps_its_schedule(fleet, tmp_path):
    queue = fleet.queues("renamed")["eu"]

    def write(name, *others):
        (tmp_path / "pgrondo.toml").write_text(f"""
            pools.main.command = {json.dumps(TASKS["python"])}
            pools.main.queues = ["renamed"]
            pools.main.concurrency = 2
            databases.{name} = "{fleet.urls["eu"]}"
            [schedules]
            renamed-own = {{ spec = "@yearly", kind = "leaf", database = "{name}" }}
            {"".join(f'{it} = {{ spec = "@yearly", kind = "leaf" }}' for it in others)}""")

    write("old", "renamed-dropped")
    with Supervisor("", env=fleet.env, cwd=tmp_path) as worker:
        wait_for("both schedules", lambda: len(fleet.schedules("renamed")[0]) == 2)
        # It keeps the old name draining until the new one has saved the file.
        held = queue.add("hold", {"folder": str(tmp_path)})
        wait_for("the job starts", lambda: holders(tmp_path))
        write("new")
        worker.process.send_signal(signal.SIGHUP)
        assert queue.result(queue.add("leaf")) == "new"
        (tmp_path / "go").touch()
        assert queue.result(held) == "old"
        worker.log.says("no longer served")
        wait_for("one schedule goes", lambda: len(fleet.schedules("renamed")[0]) < 2)
        assert 'renamed-own" is for the database' not in worker.stop()
    assert fleet.schedules("renamed")[0] == ["renamed-own"]


def test_two_names_for_one_installation_are_refused(fleet):
    twin = fleet.urls["eu"].replace("postgres@", "postgres:hunter2@")
    with fleet.run(f"--database=europe={twin}", "--queue=none", "--exec", "--", "true") as worker:
        assert worker.process.wait(PATIENCE) == 2
        assert "the databases eu and europe are one installation" in worker.log.whole()
        assert "hunter2" not in worker.log.whole()


def test_what_needs_citus_says_so(fleet):
    url = fleet.urls["eu"]
    for arguments, complaint in [
        (["citus", "install", "--table=orders"], "has no extension citus"),
        (["run", "--citus", "--exec", "--", "true"], "has no extension citus"),
        (["enqueue", "k", '--options={"tenant": 1}'], "tenant needs Citus"),
    ]:
        command = [os.environ["PGRONDO_BIN"], "--database-url", url, *arguments]
        done = subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE)
        assert done.returncode != 0
        assert complaint in done.stderr
    conn = fleet.conns["eu"]
    with pytest.raises(psycopg.errors.UndefinedFunction, match="citus_enqueue_jobs"):
        app.enqueue(conn, "k", queue="filler", tenant=0)
    assert app.enqueue(conn, "k", queue="filler", tenant=None) > 0
