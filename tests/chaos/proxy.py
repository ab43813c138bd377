"""A TCP proxy whose links can be cut, stalled and half-closed."""

import contextlib
import socket
import threading


def shut(end, how):
    with contextlib.suppress(OSError):
        end.shutdown(how)


class Link:
    def __init__(self, client, server):
        self.ends = (client, server)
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
        with contextlib.suppress(OSError):
            while True:
                data = source.recv(1 << 18)
                self.flowing.wait()
                if not data or (self.loses_answer and sink is self.ends[0]):
                    break
                sink.sendall(data)
        self.cut()

    def serve(self):
        answers = threading.Thread(target=self.pump, args=self.ends[::-1], daemon=True)
        answers.start()
        self.pump(*self.ends)
        answers.join()


class Proxy:
    """Listens on a port of its own for each of the given local ports."""

    def __init__(self, targets):
        self.open_links = {}
        self.listeners = [socket.create_server(("127.0.0.1", 0)) for _ in targets]
        self.ports = [listener.getsockname()[1] for listener in self.listeners]
        for pair in zip(self.listeners, targets, strict=True):
            threading.Thread(target=self.accept, args=pair, daemon=True).start()

    def links(self):
        return list(self.open_links)

    def accept(self, listener, target):
        with contextlib.suppress(OSError):
            while True:
                client, _ = listener.accept()
                threading.Thread(target=self.forward, args=(client, target), daemon=True).start()

    def forward(self, client, target):
        with (
            client,
            contextlib.suppress(OSError),
            socket.create_connection(("127.0.0.1", target)) as server,
        ):
            for end in (client, server):
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            link = Link(client, server)
            self.open_links[link] = None
            link.serve()
            del self.open_links[link]

    def close(self):
        for listener in self.listeners:
            shut(listener, socket.SHUT_RDWR)
            listener.close()
        for link in self.links():
            link.cut()
