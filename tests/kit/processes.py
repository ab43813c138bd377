"""Starting and signalling the processes of servers."""

import contextlib
import os
import pwd
import socket
import subprocess
from typing import Any

RESERVED: list[socket.socket] = []


def account() -> dict[str, Any]:
    """What makes a process, or a file, another user's: servers refuse to run as root."""
    if os.geteuid() != 0:
        return {}
    nobody = pwd.getpwnam("nobody")
    return {"user": nobody.pw_uid, "group": nobody.pw_gid}


def unused_port() -> int:
    """It lies below the ports of outgoing connections, which could take it during a restart.

    Its UDP twin stays bound, so that no other test picks it before the server is listening.
    """
    while True:
        port = 15000 + int.from_bytes(os.urandom(2)) % 15000
        with socket.socket() as probe, contextlib.suppress(OSError):
            probe.bind(("127.0.0.1", port))
            twin = socket.socket(type=socket.SOCK_DGRAM)
            RESERVED.append(twin)
            twin.bind(("127.0.0.1", port))
            return port


def children_of(pid: int) -> list[int]:
    found = subprocess.run(["pgrep", "-P", str(pid)], capture_output=True, text=True)
    return [int(child) for child in found.stdout.split()]


def descendants_of(pid: int) -> list[int]:
    return [each for child in children_of(pid) for each in (child, *descendants_of(child))]


def send(pid: int, number: int) -> None:
    with contextlib.suppress(ProcessLookupError):
        os.kill(pid, number)
