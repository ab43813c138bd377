"""The SDKs' exports and signatures. A program in each language prints them."""

import os
import subprocess
import sys
from pathlib import Path

HERE = Path(__file__).parent


def printed_by(*command, **options):
    return set(subprocess.check_output(command, text=True, **options).splitlines())


def python_facts(build, release, server_url):
    env = os.environ | {"PYTHONPATH": str(build.source / "sdk/python/src")}
    # -P keeps this folder, with its http.py, off the path.
    return printed_by(sys.executable, "-P", HERE / "python_exports.py", env=env)


def node_facts(build, release, server_url):
    return printed_by("node", HERE / "node-exports.mjs", build.source / "sdk/node")
