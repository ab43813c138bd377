"""The socket to the supervisor: frames in, outcomes and requests out."""

import itertools
import os
import re
import socket
import threading
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from queue import SimpleQueue
from typing import Any

from ._attempt import Deliver
from ._values import load_prefix

_HEAD = re.compile(r'\{"type":"(\w+)","id":(\d+)(?:,"ref":(\d+))?')


class Channel:
    def __init__(self, descriptor: int) -> None:
        self._socket = socket.socket(fileno=descriptor)
        self._socket.setblocking(True)
        self._socket.set_inheritable(False)
        os.register_at_fork(after_in_child=self._socket.close)
        self._writing = threading.Lock()
        self._outbox: deque[bytes] = deque()
        self._nudges: SimpleQueue[None] = SimpleQueue()
        self._refs = itertools.count(1)
        self._awaited: dict[int, Deliver] = {}
        threading.Thread(target=self._write_requests, name="pgrondo-writer", daemon=True).start()

    def send(self, data: bytes) -> None:
        """Write now, after any requests that are still queued."""
        with self._writing:
            if self._outbox:
                data = b"".join([self._outbox.popleft() for _ in range(len(self._outbox))]) + data
            try:
                if data:
                    self._socket.sendall(data)
            except OSError:
                # The supervisor is gone, and with it the leases: no job may run on.
                os._exit(1)

    def ask(self, type: str, id: int, fields: str, deliver: Deliver | None) -> None:
        # A task can be interrupted anywhere, so another thread writes for it: no frame is torn.
        head = f'{{"type":"{type}","id":{id}'
        if deliver is not None:
            ref = next(self._refs)
            self._awaited[ref] = deliver
            head += f',"ref":{ref}'
        self._outbox.append((head + ("}" if fields == "{}" else "," + fields[1:]) + "\n").encode())
        self._nudges.put(None)

    def deliver(self, reply: dict[str, Any]) -> None:
        if (deliver := self._awaited.pop(reply["ref"], None)) is not None:
            # A task may have asked from an event loop of its own, and closed it since.
            with suppress(RuntimeError):
                deliver(reply)

    def _write_requests(self) -> None:
        while True:
            self._nudges.get()
            self.send(b"")

    def batches(self) -> Iterator[list[dict[str, Any]]]:
        """All whole frames of each read, until the socket ends."""
        partial: list[bytes] = []
        while chunk := self._receive():
            whole, newline, rest = chunk.rpartition(b"\n")
            if newline:
                lines = b"".join([*partial, whole]).decode().split("\n")
                partial.clear()
                yield [_parse(line) for line in lines if line]
            if rest:
                partial.append(rest)

    def _receive(self) -> bytes:
        try:
            return self._socket.recv(1 << 16)
        except ConnectionResetError:
            return b""


def _parse(line: str) -> dict[str, Any]:
    try:
        frame: dict[str, Any] = load_prefix(line)[0]
    except (ValueError, RecursionError) as error:
        # JSON can hold what Python refuses, and that concerns one job only.
        if (head := _HEAD.match(line)) is None:
            raise
        cause = "it is nested too deeply" if isinstance(error, RecursionError) else error
        what = "the job's args" if head[1] == "job" else "a stored value"
        problem = f"Python cannot decode {what}: {cause}"
        return {
            "type": head[1],
            "id": int(head[2]),
            "ref": int(head[3] or 0),
            "error": problem,
        }
    return frame
