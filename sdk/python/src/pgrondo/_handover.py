"""Makes a process that has imported the application the first parent of a pool with `preload`.

A command such as `manage.py pgrondo run` imports the application and then becomes the supervisor,
whose parent would import it all again. So the command first forks a spare, and puts this file in
front of the pool's command, as a launcher:

1. The launcher sends the spare its standard streams, and then its environment and process group.
2. The spare takes them over, answers, and goes on as the parent. The launcher stays until the spare
   ends, so the supervisor watches and kills the group as it does behind any launcher.
3. A launcher that gets no answer runs the command. So does every later one, as at a reload.

The launcher runs with no site packages, so this file imports nothing of ours.
"""

import fcntl
import json
import os
import select
import signal
import socket
import sys
from contextlib import suppress

# A supervisor that starts no child at once, as while its database is away, may be reloaded first.
# The spare's code would then be out of date.
_OFFER_LASTS = 5.0
# The supervisor puts its own socket at descriptor 3.
_LOWEST_DESCRIPTOR = 10


def fork_spare() -> list[str] | None:
    """Returns the launcher's command. In the spare it returns None, once that is to serve."""
    ours, theirs = socket.socketpair()
    sys.stdout.flush()
    sys.stderr.flush()
    with ours, theirs:
        if os.fork() != 0:
            inherited = fcntl.fcntl(theirs, fcntl.F_DUPFD, _LOWEST_DESCRIPTOR)
            return [sys.executable, "-I", "-S", __file__, str(inherited)]
        theirs.close()
        # Ctrl-C is for the supervisor.
        os.setpgid(0, 0)
        with suppress(OSError, ValueError):
            if select.select([ours], [], [], _OFFER_LASTS)[0]:
                _take_over(ours)
                return None
    # The application's exit hooks are not for a process that it never knew of.
    os._exit(0)


def _take_over(offer: socket.socket) -> None:
    *streams, private = socket.recv_fds(offer, 1, 4)[1]
    launcher = socket.socket(fileno=private)
    launcher.set_inheritable(False)
    with launcher.makefile("rb") as lines:
        group, environment = json.loads(lines.readline())
    os.setpgid(0, group)
    for number, stream in enumerate(streams):
        os.dup2(stream, number)
        os.close(stream)
    os.environ.update(environment)
    # That descriptor is the launcher's, and the socket's path does its work.
    os.environ.pop("PGRONDO_FD", None)
    launcher.sendall(b"\n")
    # It stays open for as long as this process lives, and no longer.
    os.register_at_fork(after_in_child=launcher.close)


def _stand_in(offer: socket.socket) -> bool:
    """False if the spare is not to be had. Otherwise it returns when the spare has ended."""
    ours, theirs = socket.socketpair()
    with ours, suppress(OSError):
        with theirs:
            socket.send_fds(offer, [b"\n"], [0, 1, 2, theirs.fileno()])
        ours.sendall(json.dumps([os.getpgrp(), dict(os.environ)]).encode() + b"\n")
        if ours.recv(1):
            # As a parent does, since a service manager signals every process at once.
            signal.signal(signal.SIGTERM, signal.SIG_IGN)
            ours.recv(1)
            return True
    return False


def _launch(descriptor: str, *command: str) -> None:
    with socket.socket(fileno=int(descriptor)) as offer:
        if "PGRONDO_PRELOAD" in os.environ and _stand_in(offer):
            return
    os.execv(command[0], command)


if __name__ == "__main__":
    _launch(*sys.argv[1:])
