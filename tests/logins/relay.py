"""Passes connections on to a loopback port, and keeps what went through."""

import select
import socket
from contextlib import contextmanager, suppress
from socketserver import BaseRequestHandler, ThreadingTCPServer
from threading import Thread


@contextmanager
def relay(address):
    """Gives its own address, and a list with the bytes of each connection."""
    host, port = address.split(":")
    conversations = []

    class Handler(BaseRequestHandler):
        def handle(self):
            conversations.append(seen := bytearray())
            with suppress(OSError), socket.create_connection((host, int(port))) as onward:
                peers = {self.request: onward, onward: self.request}
                while data := (source := select.select(list(peers), [], [])[0][0]).recv(65536):
                    seen += data
                    peers[source].sendall(data)

    with ThreadingTCPServer(("127.0.0.1", 0), Handler) as server:
        server.daemon_threads = True
        Thread(target=server.serve_forever, args=[0.02]).start()
        try:
            yield f"127.0.0.1:{server.server_address[1]}", conversations
        finally:
            server.shutdown()
