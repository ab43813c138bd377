"""A TCP proxy whose links can be cut, stalled and half-closed, and that can note statements."""

import contextlib
import socket
import threading


def shut(end, how):
    with contextlib.suppress(OSError):
        end.shutdown(how)


class Requests:
    """Reads a client's side of PostgreSQL's protocol, which must not be encrypted."""

    def __init__(self, statements):
        self.statements, self.unread = statements, b""
        self.tag_size = 0  # The start-up message has no tag before its length.

    def feed(self, data):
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
    def __init__(self, client, server, requests):
        self.ends = (client, server)
        self.requests = requests
        self.flowing = threading.Event()
        self.flowing.set()
        self.loses_answer = False

    def cut(self):
        for end in self.ends:
            shut(end, socket.SHUT_RDWR)
        self.flowing.set()

    def half_close(self, side):
        """That side reads an end of file, and what it writes still arrives."""
        shut(self.ends[side], socket.SHUT_WR)

    def pump(self, source, sink):
        is_answer = sink is self.ends[0]
        with contextlib.suppress(OSError):
            while True:
                data = source.recv(1 << 18)
                self.flowing.wait()
                if not data or (self.loses_answer and is_answer):
                    break
                if self.requests and not is_answer:
                    self.requests.feed(data)
                sink.sendall(data)
        self.cut()

    def serve(self):
        answers = threading.Thread(target=self.pump, args=self.ends[::-1], daemon=True)
        answers.start()
        self.pump(*self.ends)
        answers.join()


class Proxy:
    """Listens on a port of its own for each of the given ports."""

    def __init__(self, targets, host="127.0.0.1", notes_statements=False):
        self.statements = [] if notes_statements else None
        self.open_links = []
        self.is_away = False
        # A link that opens just as the proxy goes away is either refused or cut.
        self.lock = threading.Lock()
        self.listeners = [socket.create_server(("127.0.0.1", 0)) for _ in targets]
        self.ports = [listener.getsockname()[1] for listener in self.listeners]
        for listener, port in zip(self.listeners, targets, strict=True):
            threading.Thread(target=self.accept, args=(listener, (host, port)), daemon=True).start()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for listener in self.listeners:
            shut(listener, socket.SHUT_RDWR)
            listener.close()
        self.go_away()

    def links(self):
        """Oldest first."""
        with self.lock:
            return list(self.open_links)

    def go_away(self):
        """Cuts every link, and closes new connections at once until `come_back`."""
        self.is_away = True
        for link in self.links():
            link.cut()

    def come_back(self):
        self.is_away = False

    def accept(self, listener, target):
        with contextlib.suppress(OSError):
            while True:
                client, _ = listener.accept()
                threading.Thread(target=self.forward, args=(client, target), daemon=True).start()

    def forward(self, client, target):
        with client, contextlib.suppress(OSError), socket.create_connection(target) as server:
            for end in (client, server):
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            requests = None if self.statements is None else Requests(self.statements)
            link = Link(client, server, requests)
            with self.lock:
                if self.is_away:
                    return
                self.open_links.append(link)
            link.serve()
            with self.lock:
                self.open_links.remove(link)
