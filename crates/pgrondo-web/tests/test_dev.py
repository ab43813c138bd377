import re
import socket
import subprocess
from contextlib import nullcontext
from tempfile import TemporaryDirectory
from urllib.request import urlopen

from served import BINARY, environment, wait_for


def test_dev_serves_the_dashboard_of_its_own_database_and_takes_any_port_if_it_must():
    # If another test's `pgrondo dev` has the port, it may let go of it just before ours starts.
    wait_for(lambda: ":8470/" not in serve_once())


def serve_once():
    with TemporaryDirectory() as home, taken(8470):
        variables = environment({"HOME": home, "XDG_STATE_HOME": home, "XDG_RUNTIME_DIR": home})
        dev = subprocess.Popen(
            [BINARY, "dev"], cwd=home, env=variables, stderr=subprocess.PIPE, text=True
        )
        try:
            said = (re.search(r"the dashboard is at (\S+)", line) for line in dev.stderr)
            url = next(filter(None, said))[1]
            assert urlopen(url + "api/jobs").read() == b'{"jobs":[],"next":null}'
        finally:
            dev.terminate()
            dev.communicate()
        assert dev.returncode == 0
    return url


def taken(port):
    try:
        return socket.create_server(("127.0.0.1", port))
    except OSError:
        return nullcontext()
