"""Stands between the server and the test's database, to note its statements or cut it off."""

import contextlib
import socket
import struct
import threading


class Relay:
    def __init__(self, host, port):
        self.target = (host, port)
        self.listener = socket.create_server(("127.0.0.1", 0))
        self.port = self.listener.getsockname()[1]
        self.statements, self.sockets, self.is_away = [], [], False
        self.spawn(self.accept)

    def spawn(self, work, *args):
        def run():
            with contextlib.suppress(OSError, struct.error):
                work(*args)
            shut(*args)

        threading.Thread(target=run, daemon=True).start()

    def accept(self):
        while client := self.listener.accept()[0]:
            if self.is_away:
                client.close()
                continue
            server = socket.create_connection(self.target)
            self.sockets += [client, server]
            for end in (client, server):
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            self.spawn(self.up, client, server)
            self.spawn(self.down, server, client)

    def up(self, client, server):
        stream, kind = client.makefile("rb"), b""  # The start-up message has no type.
        while True:
            length = stream.read(4)
            body = stream.read(struct.unpack("!i", length)[0] - 4)
            if kind in (b"P", b"Q"):
                self.statements.append(body.strip(b"\0").split(b"\0")[0].decode())
            server.sendall(kind + length + body)
            kind = stream.read(1)

    def down(self, server, client):
        while data := server.recv(65536):
            client.sendall(data)

    def go_away(self):
        self.is_away = True
        shut(*self.sockets)

    def close(self):
        shut(self.listener, *self.sockets)
        for end in (self.listener, *self.sockets):
            end.close()


def shut(*sockets):
    for end in sockets:
        with contextlib.suppress(OSError):
            end.shutdown(socket.SHUT_RDWR)
