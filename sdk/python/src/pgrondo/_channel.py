"""The socket to the supervisor: frames in, outcomes and requests out."""

import itertools
import os
import queue
import re
import socket
import threading
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any

from ._attempt import CURRENT, Deliver
from ._threads import shielded, spawn
from ._values import load_frame

_HEAD = re.compile(r'\{"type":"(\w+)","id":(-?\d+)(?:,"ref":(\d+))?')


class Channel:
    def __init__(self, connected: socket.socket, on_broken: Callable[[], object]) -> None:
        self._socket, self._on_broken = connected, on_broken
        self._socket.setblocking(True)
        self._socket.set_inheritable(False)
        os.register_at_fork(after_in_child=self._socket.close)
        self._writing = threading.Lock()
        self._outbox: deque[bytes] = deque()
        # Not looked up at import: gevent's patch may come between then and now.
        self._nudges: queue.SimpleQueue[bool] = queue.SimpleQueue()
        self._refs = itertools.count(1)
        self._awaited: dict[int, Deliver] = {}
        self._telling: set[int] = set()
        self._has_ended = False
        spawn(self._write_requests, "pgrondo-writer")

    def send(self, data: bytes) -> None:
        """Write now, after any requests that are still queued."""
        with self._writing:
            if self._outbox:
                data = b"".join([self._outbox.popleft() for _ in range(len(self._outbox))]) + data
            try:
                if data and not self._has_ended:
                    self._socket.sendall(data)
            except OSError:
                self._on_broken()

    def post(self, data: bytes) -> None:
        """Have another thread write. Code that can be interrupted anywhere then tears no frame."""
        self._outbox.append(data)
        self._nudges.put(True)

    def tell(self, data: bytes) -> None:
        """Write a job's log or feed now, so that a crash loses none of it, and so that a task
        which writes faster than the supervisor reads is held back."""
        run, me = CURRENT.get(), threading.get_ident()
        # A signal handler or a finalizer may log while its thread is writing.
        if run is None or run.is_over or me in self._telling:
            self.post(data)
            return
        with shielded(run, then_raise=True):
            self._telling.add(me)
            try:
                self.send(data)
            finally:
                self._telling.discard(me)

    def ask(self, type: str, id: int, fields: str, deliver: Deliver | None) -> None:
        head = f'{{"type":"{type}","id":{id}'
        if deliver is not None:
            ref = next(self._refs)
            self._awaited[ref] = deliver
            head += f',"ref":{ref}'
        data = (head + ("}" if fields == "{}" else "," + fields[1:]) + "\n").encode()
        if self._has_ended:
            self._refuse_all()
        elif type == "emit" or type == "log":
            self.tell(data)
        else:
            self.post(data)

    def deliver(self, reply: dict[str, Any]) -> None:
        if (deliver := self._awaited.pop(reply["ref"], None)) is not None:
            # A task may have asked from an event loop of its own, and closed it since.
            with suppress(RuntimeError):
                deliver(reply)

    def end(self) -> None:
        """The supervisor has ended its side: drop what is written, and refuse what is asked."""
        self._has_ended = True
        self._nudges.put(False)
        self._refuse_all()

    def close(self) -> None:
        self.end()
        with self._writing:
            self._socket.close()

    def _refuse_all(self) -> None:
        for ref in list(self._awaited):
            self.deliver({"ref": ref, "code": "stale", "error": "the supervisor has ended"})

    def _write_requests(self) -> None:
        while self._nudges.get():
            self.send(b"")

    def batches(self) -> Iterator[list[dict[str, Any]]]:
        """All whole frames of each read, until the socket ends."""
        partial: list[bytes] = []
        while chunk := self._receive():
            whole, newline, rest = chunk.rpartition(b"\n")
            if newline:
                lines = b"".join([*partial, whole]).decode().split("\n")
                partial.clear()
                yield [parse(line) for line in lines if line]
            if rest:
                partial.append(rest)

    def _receive(self) -> bytes:
        try:
            return self._socket.recv(1 << 16)
        except ConnectionResetError:
            return b""


def parse(line: str) -> dict[str, Any]:
    try:
        return load_frame(line)
    except (ValueError, RecursionError) as error:
        # JSON can hold what Python refuses, and that concerns one job only.
        if (head := _HEAD.match(line)) is None:
            raise
        if head[1] == "chunk":
            return {"type": "chunk", "id": int(head[2]), "jobs": [*map(parse, _jobs_in(line))]}
        cause = "it is nested too deeply" if isinstance(error, RecursionError) else error
        what = "the job's args" if head[1] == "job" else "a stored value"
        problem = f"Python cannot decode {what}: {cause}"
        return {
            "type": head[1],
            "id": int(head[2]),
            "ref": int(head[3] or 0),
            "error": problem,
        }


def _jobs_in(chunk: str) -> Iterator[str]:
    """The frames in a chunk's, found without decoding them."""
    depth = start = 0
    for token in re.finditer(r'"(?:[^"\\]+|\\.)*+"|[{}]', chunk):
        if token[0] == "{":
            depth += 1
            start = token.start() if depth == 2 else start
        elif token[0] == "}":
            depth -= 1
            if depth == 1:
                yield chunk[start : token.end()]
