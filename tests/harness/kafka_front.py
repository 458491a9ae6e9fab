"""Gives librdkafka's mock what it lacks: TLS, SASL, and what a reader must be told about transactions."""

import hashlib
import hmac
import io
import os
import socket
import ssl
import struct
from base64 import b64decode, b64encode
from collections.abc import Generator, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from socketserver import BaseRequestHandler, ThreadingTCPServer
from threading import Thread
from typing import Any, Self

from harness.kafka import PATIENCE, Event, Mock, Topic

USER, PASSWORD = "reader", "s3cret of Kafka"

_FETCH, _LIST_OFFSETS, _SASL_HANDSHAKE, _API_VERSIONS, _SASL_AUTHENTICATE = 1, 2, 17, 18, 36
_UNSUPPORTED_SASL_MECHANISM, _SASL_AUTHENTICATION_FAILED = 33, 58


class _Frame(io.BytesIO):
    def take(self, layout: str) -> Any:
        """Gives the last field."""
        return struct.unpack(f">{layout}", self.read(struct.calcsize(f">{layout}")))[-1]

    def text(self) -> str:
        return self.read(max(self.take("h"), 0)).decode()


def _sized(layout: str, content: bytes) -> bytes:
    return struct.pack(f">{layout}", len(content)) + content


def _crc32c(data: bytes) -> bytes:
    crc = 0xFFFFFFFF
    for byte in data:
        crc ^= byte
        for _ in range(8):
            crc = crc >> 1 ^ (0x82F63B78 if crc & 1 else 0)
    return (crc ^ 0xFFFFFFFF).to_bytes(4)


def _receive(source: socket.socket) -> bytes:
    def exactly(count: int) -> bytes:
        data = bytearray()
        while len(data) < count:
            if not (part := source.recv(min(count - len(data), 1 << 20))):
                raise ConnectionResetError
            data += part
        return bytes(data)

    return exactly(int.from_bytes(exactly(4)))


def _log_in(mechanism: str) -> Generator[bytes, bytes, bytes | None]:
    """Is sent the client's messages, and yields the replies. It returns the last, or None to refuse."""
    first = yield b""
    if mechanism == "PLAIN":
        return b"" if first.decode().split("\0")[1:] == [USER, PASSWORD] else None
    # RFC 5802
    digest, salt = mechanism.removeprefix("SCRAM-").replace("-", "").lower(), os.urandom(16)
    greeting = first.split(b",", 2)[2]
    user, nonce = (it[2:] for it in greeting.split(b","))
    challenge = b"r=%b%b,s=%b,i=4096" % (nonce, os.urandom(8).hex().encode(), b64encode(salt))
    answer, proof = (yield challenge).split(b",p=")
    said = b",".join([greeting, challenge, answer])
    salted = hashlib.pbkdf2_hmac(digest, PASSWORD.encode(), salt, 4096)
    key = hmac.digest(salted, b"Client Key", digest)
    signature = hmac.digest(hashlib.new(digest, key).digest(), said, digest)
    if (user.decode(), b64decode(proof)) != (USER, bytes(a ^ b for a, b in zip(key, signature, strict=True))):
        return None
    return b"v=" + b64encode(hmac.digest(hmac.digest(salted, b"Server Key", digest), said, digest))


@dataclass
class Transaction:
    topic: Topic
    first: int
    # The offset of the marker that ends it.
    marker: int | None = None
    is_aborted: bool = False


class Front:
    """Create the mock's topics first, since their producers cannot log in."""

    def __init__(self, mock: Mock, tls: ssl.SSLContext | None = None, mechanism: str | None = None) -> None:
        self._mock, self._tls, self._mechanism = mock, tls, mechanism
        self._transactions: list[Transaction] = []
        serve = self._serve

        class Handler(BaseRequestHandler):
            def handle(self) -> None:
                with suppress(OSError):
                    serve(self.request)

        self._server = ThreadingTCPServer(("127.0.0.1", 0), Handler)
        self._server.daemon_threads = True
        self.port = self._server.server_address[1]
        self.address = f"127.0.0.1:{self.port}"
        Thread(target=self._server.serve_forever, args=[0.02]).start()
        # The first versions that know transactions are the simplest to rewrite.
        mock.limit_version(_FETCH, 4)
        mock.limit_version(_LIST_OFFSETS, 2)
        mock.advertise(self.port)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._server.shutdown()
        self._server.server_close()

    @contextmanager
    def transaction(self, topic: Topic, events: list[Event], commit: bool) -> Iterator[None]:
        """Is open within the block. The topic has one partition, and nothing else writes to it meanwhile."""
        writer = Topic(self.address, topic.name, 1, **{"transactional.id": os.urandom(8).hex()})
        writer.producer.init_transactions(PATIENCE)
        writer.producer.begin_transaction()
        self._transactions.append(open_one := Transaction(topic, topic.ends[0], is_aborted=not commit))
        writer.send(events)
        topic.ends[0] = writer.ends[0]
        yield
        (writer.producer.commit_transaction if commit else writer.producer.abort_transaction)(PATIENCE)
        open_one.marker = topic.ends[0]
        topic.ends[0] += 1

    def _serve(self, client: socket.socket) -> None:
        client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        if self._tls:
            client = self._tls.wrap_socket(client, server_side=True)
        host, port = self._mock.address.split(":")
        is_known, login = not self._mechanism, _log_in(self._mechanism or "")
        next(login)
        with client, socket.create_connection((host, int(port))) as broker:
            while True:
                request = _Frame(whole := _receive(client))
                kind, version, reply = request.take("h"), request.take("h"), request.read(4)
                request.text()
                if kind == _SASL_HANDSHAKE:
                    error = 0 if request.text() == self._mechanism else _UNSUPPORTED_SASL_MECHANISM
                    reply += struct.pack(">hi", error, 1) + _sized("h", str(self._mechanism).encode())
                elif kind == _SASL_AUTHENTICATE:
                    try:
                        said = login.send(request.read(request.take("i")))
                    except StopIteration as end:
                        said, is_known = end.value, end.value is not None
                    error, why = (_SASL_AUTHENTICATION_FAILED, b"Invalid login") if said is None else (0, b"")
                    reply += struct.pack(">h", error) + _sized("h", why) + _sized("i", said or b"")
                elif is_known or kind == _API_VERSIONS:
                    broker.sendall(_sized("i", whole))
                    reply = self._rewrite(kind, version, request, _Frame(_receive(broker)))
                else:
                    return
                client.sendall(_sized("i", reply))

    def _rewrite(self, kind: int, version: int, request: _Frame, reply: _Frame) -> bytes:
        if kind == _API_VERSIONS and version < 3:
            head, count = reply.read(6), reply.take("i")
            sasl = struct.pack(">6h", _SASL_HANDSHAKE, 0, 1, _SASL_AUTHENTICATE, 0, 0)
            return head + struct.pack(">i", count + 2) + sasl + reply.read()
        # Like Kafka, it shows everything to a reader that does not ask for committed events.
        if kind not in (_FETCH, _LIST_OFFSETS) or not request.take("4ib" if kind == _FETCH else "ib"):
            return reply.getvalue()
        rewritten = reply.read(8) + struct.pack(">i", topics := reply.take("i"))
        for _ in range(topics):
            topic, partitions = reply.text(), reply.take("i")
            rewritten += _sized("h", topic.encode()) + struct.pack(">i", partitions)
            known = [it for it in self._transactions if it.topic.name == topic]
            for _ in range(partitions):
                # The number, the error, and the end or a time.
                rewritten += reply.read(14)
                stable = min([reply.take("q"), *(it.first for it in known if it.marker is None)])
                rewritten += struct.pack(">q", stable)
                if kind == _FETCH:
                    rewritten += self._committed(reply.read(reply.take("ii")), stable, known)
        return rewritten

    @staticmethod
    def _committed(batch: bytes, stable: int, known: list[Transaction]) -> bytes:
        """The aborted transactions and the records of a partition. The mock sends one batch at a time."""
        offset, producer = int.from_bytes(batch[:8]), batch[43:51]
        if not batch or offset >= stable:
            return bytes(8)
        # The mock leaves the checksum of a marker empty.
        if batch[17:21] == bytes(4):
            batch = batch[:17] + _crc32c(batch[21:]) + batch[21:]
        aborted = [
            producer + struct.pack(">q", it.first)
            for it in known
            if it.is_aborted and it.first <= offset <= (it.marker or -1) and producer != b"\xff" * 8
        ]
        return struct.pack(">i", len(aborted)) + b"".join(aborted) + _sized("i", batch)
