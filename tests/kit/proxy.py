"""A TCP proxy whose links can be slow, cut, stalled or half-closed, and can note statements."""

import contextlib
import queue
import socket
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Self


def spawn(work: Callable[..., None], *args: object) -> threading.Thread:
    thread = threading.Thread(target=work, args=args, daemon=True)
    thread.start()
    return thread


def shut(end: socket.socket, how: int) -> None:
    with contextlib.suppress(OSError):
        end.shutdown(how)


def chunks(source: socket.socket) -> Iterator[bytes]:
    with contextlib.suppress(OSError):
        while data := source.recv(1 << 18):
            yield data


def delayed(stream: Iterator[bytes], seconds: float) -> Iterator[bytes]:
    """Reading goes on while earlier chunks are held, so that the delay costs no bandwidth."""
    held: queue.SimpleQueue[tuple[float, bytes]] = queue.SimpleQueue()

    def read() -> None:
        for data in stream:
            held.put((time.monotonic() + seconds, data))
        held.put((0, b""))

    spawn(read)
    for due, data in iter(held.get, (0, b"")):
        time.sleep(max(0, due - time.monotonic()))
        yield data


class Requests:
    """Reads a client's side of PostgreSQL's protocol, which must not be encrypted."""

    def __init__(self, statements: list[str]) -> None:
        self.statements, self.unread = statements, b""
        self.tag_size = 0  # The start-up message has no tag before its length.

    def feed(self, data: bytes) -> None:
        self.unread += data
        while len(self.unread) >= (start := self.tag_size + 4):
            end = self.tag_size + int.from_bytes(self.unread[self.tag_size : start])
            if end > len(self.unread):
                return
            tag, strings = self.unread[: self.tag_size], self.unread[start:end].split(b"\0")
            if tag in (b"Q", b"P"):
                # A Parse has the statement's name before its text.
                self.statements.append(strings[tag == b"P"].decode())
            self.unread, self.tag_size = self.unread[end:], 1


class Link:
    def __init__(
        self, client: socket.socket, server: socket.socket, delay: float, requests: Requests | None
    ) -> None:
        self.ends = (client, server)
        self.delay, self.requests = delay, requests
        self.flowing = threading.Event()
        self.flowing.set()
        self.loses_answer = False

    def cut(self) -> None:
        for end in self.ends:
            shut(end, socket.SHUT_RDWR)
        self.flowing.set()

    def half_close(self, side: int) -> None:
        """That side reads an end of file, and what it writes still arrives."""
        shut(self.ends[side], socket.SHUT_WR)

    def pump(self, source: socket.socket, sink: socket.socket) -> None:
        is_answer = sink is self.ends[0]
        with contextlib.suppress(OSError):
            for data in delayed(chunks(source), self.delay) if self.delay else chunks(source):
                self.flowing.wait()
                if self.loses_answer and is_answer:
                    break
                if self.requests and not is_answer:
                    self.requests.feed(data)
                sink.sendall(data)
        # A stalled link holds back its end too.
        self.flowing.wait()
        self.cut()

    def serve(self) -> None:
        answers = spawn(self.pump, *self.ends[::-1])
        self.pump(*self.ends)
        answers.join()


class Proxy:
    """Has a port of its own for each of the given ports. `delay` is one way, in seconds."""

    def __init__(
        self,
        targets: Sequence[int],
        host: str = "127.0.0.1",
        *,
        delay: float = 0,
        notes_statements: bool = False,
    ) -> None:
        self.delay, self.notes_statements = delay, notes_statements
        self.statements: list[str] = []
        self.open_links: list[Link] = []
        self.is_away = False
        # A link that opens just as the proxy goes away is either refused or cut.
        self.lock = threading.Lock()
        self.listeners = [socket.create_server(("127.0.0.1", 0)) for _ in targets]
        self.ports = [listener.getsockname()[1] for listener in self.listeners]
        for listener, port in zip(self.listeners, targets, strict=True):
            spawn(self.accept, listener, (host, port))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for listener in self.listeners:
            shut(listener, socket.SHUT_RDWR)
            listener.close()
        self.go_away()

    def links(self) -> list[Link]:
        """Oldest first."""
        with self.lock:
            return list(self.open_links)

    def go_away(self) -> None:
        """Cuts every link, and closes new connections at once until `come_back`."""
        self.is_away = True
        for link in self.links():
            link.cut()

    def come_back(self) -> None:
        self.is_away = False

    def accept(self, listener: socket.socket, target: tuple[str, int]) -> None:
        with contextlib.suppress(OSError):
            while True:
                client, _ = listener.accept()
                spawn(self.forward, client, target)

    def forward(self, client: socket.socket, target: tuple[str, int]) -> None:
        with client, contextlib.suppress(OSError), socket.create_connection(target) as server:
            for end in (client, server):
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            requests = Requests(self.statements) if self.notes_statements else None
            link = Link(client, server, self.delay, requests)
            with self.lock:
                if self.is_away:
                    return
                self.open_links.append(link)
            link.serve()
            with self.lock:
                self.open_links.remove(link)
