"""A quick child with one thread, which stalls at a moment when jobs wait behind its job.

Its arguments are how it stalls, and how many milliseconds its clock is off.
"""

import collections
import contextlib
import json
import os
import signal
import socket
import sys
import time
from pathlib import Path

channel = socket.socket(fileno=int(os.environ["PGRONDO_FD"]))
ran = os.open("ran", os.O_WRONLY | os.O_APPEND | os.O_CREAT)
how, offset = sys.argv[1], int(sys.argv[2])
waiting = collections.deque()


def now():
    return time.clock_gettime(time.CLOCK_MONOTONIC) * 1000 + offset


def write(**frame):
    channel.sendall(json.dumps(frame).encode() + b"\n")


def may_stall():
    try:
        Path("stalling").touch(exist_ok=False)
    except FileExistsError:
        return False
    return True


def freeze_supervisor():
    os.kill(os.getppid(), signal.SIGSTOP)
    # Its other threads run on until one of them has taken the signal.
    threads = Path(f"/proc/{os.getppid()}/task")
    while True:
        # A thread may end between the listing and the reading.
        with contextlib.suppress(OSError):
            if all(") T " in stat.read_text() for stat in threads.glob("*/stat")):
                return
        time.sleep(0.001)


def work():
    frozen_until = None
    while waiting:
        job = waiting.popleft()
        is_late = now() >= job.get("start_by", float("inf"))
        if not is_late:
            os.write(ran, b"%d\n" % job["id"])
        if frozen_until is not None:
            # The supervisor wakes past every latest start, with the last outcome unread.
            time.sleep(max(0, frozen_until - now()) / 1000)
            os.kill(os.getppid(), signal.SIGCONT)
            frozen_until = None
            if is_late:
                # A busy machine spoilt the race, so it is run again.
                Path("stalling").unlink()
            else:
                Path("stalled").write_text(json.dumps(job))
        elif waiting and not is_late and may_stall():
            if how == "freeze":
                freeze_supervisor()
                frozen_until = now() + 400
                # More than one read takes, and less than the socket holds.
                channel.sendall(b" " * 140_000 + b"\n")
            else:
                Path("stalled").write_text(json.dumps(waiting[0]))
                while not Path("go").exists():
                    time.sleep(0.005)
        write(type="released" if is_late else "completed", id=job["id"])


write(type="hello", protocol=1, ahead=True, clock=int(now()))
rest = b""
while chunk := channel.recv(1 << 20):
    *lines, rest = (rest + chunk).split(b"\n")
    waiting.extend(frame for frame in map(json.loads, lines) if frame["type"] == "job")
    work()
