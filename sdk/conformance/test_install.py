"""Each package installs from a fresh checkout and from its built form, and then runs a job."""

import shutil
import subprocess
import sys

import pytest
from rig import ROOT, Supervisor

PYTHON = """
import pgrondo
app = pgrondo.App()

@app.task("greet", queue="mail")
def greet(name): return f"Hello, {name}!"

app.serve()
"""
NODE = """
const app = new App();
app.task("greet", ({ name }) => `Hello, ${name}!`, { queue: "mail" });
app.serve();
"""


def run(*command, cwd):
    done = subprocess.run(command, cwd=cwd, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def checkout(folder, to):
    made = shutil.ignore_patterns("node_modules", "dist", "__pycache__", ".*_cache")
    return shutil.copytree(ROOT / "sdk" / folder, to / "checkout", ignore=made)


def greets(url, queue, project, *command):
    alone = subprocess.run(command, cwd=project, capture_output=True, text=True)
    assert alone.returncode == 1 and "no database is given" in alone.stderr
    id = queue.add("greet", {"name": "Ada"})
    with Supervisor(url, f"--queue={queue.name}", "--", *command, cwd=project):
        assert queue.result(id) == "Hello, Ada!"


@pytest.mark.parametrize("source", ["folder", "wheel"])
def test_the_python_package_installs_and_needs_nothing_else(url, queue, tmp_path, source):
    package, python = checkout("python", tmp_path), str(tmp_path / "venv/bin/python")
    if source == "wheel":
        run(sys.executable, "-m", "build", "--no-isolation", cwd=package)
        (package,) = package.glob("dist/*-py3-none-any.whl")
    run(sys.executable, "-m", "venv", "--without-pip", "venv", cwd=tmp_path)
    run(sys.executable, "-m", "pip", "--python", python, "install", package, cwd=tmp_path)
    (site,) = tmp_path.glob("venv/lib/*/site-packages")
    assert {path.name.split("-")[0] for path in site.iterdir()} == {"pgrondo"}
    assert (site / "pgrondo/py.typed").exists()
    (tmp_path / "tasks.py").write_text(PYTHON)
    greets(url, queue, tmp_path, python, "tasks.py")


def test_the_node_package_installs_and_loads_both_ways(url, queue, tmp_path):
    package = checkout("node", tmp_path)
    for source in ("folder", "tarball"):
        if source == "tarball":
            package /= run("npm", "pack", "--ignore-scripts", cwd=package).split()[-1]
        project = tmp_path / source
        project.mkdir()
        (project / "package.json").write_text("{}")
        run("npm", "install", "--no-audit", "--no-fund", "--prefer-offline", package, cwd=project)
        assert [path.name for path in project.glob("node_modules/[!.]*")] == ["pgrondo"]
        assert (project / "node_modules/pgrondo/dist/index.d.ts").exists()
        imports = 'import { App } from "pgrondo"; import { FakeJob } from "pgrondo/testing";'
        (project / "tasks.mjs").write_text(imports + NODE)
        (project / "tasks.cjs").write_text('const { App } = require("pgrondo");' + NODE)
        for file in ("tasks.mjs", "tasks.cjs"):
            greets(url, queue, project, "node", file)
