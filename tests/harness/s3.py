"""A real S3 server, SeaweedFS, and a proxy that counts and spoils the requests to it."""

import atexit
import hashlib
import hmac
import json
import os
import shutil
import socket
import subprocess
import tempfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime
from enum import Enum, auto
from functools import cache
from http.client import HTTPConnection, HTTPException, HTTPResponse
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from threading import Event, Lock, Thread
from typing import Self
from urllib.parse import parse_qsl, quote, unquote, urlencode
from uuid import uuid4
from xml.etree import ElementTree

from harness.daemon import Daemon, free_ports

WEED = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "cubegate/seaweedfs/bin/weed"
ACCESS_KEY, SECRET_KEY, REGION = "cubegate-tests", "opens-only-this-server", "us-east-1"
# It has the same secret. With the other key, SeaweedFS makes any bucket that is written to.
PLAIN_ACCESS_KEY = "creates-no-buckets"


def _settings(port: int) -> list[str]:
    return [
        f"s3.endpoint=http://127.0.0.1:{port}",
        f"s3.access.key={ACCESS_KEY}",
        f"s3.secret.key={SECRET_KEY}",
    ]


def _signed(method: str, target: str, host: str) -> dict[str, str]:
    """The headers of Signature Version 4. Amazon's own clients may ask a cloud's metadata service."""
    now = datetime.now(UTC).strftime("%Y%m%dT%H%M%SZ")
    headers = {"host": host, "x-amz-content-sha256": "UNSIGNED-PAYLOAD", "x-amz-date": now}
    path, _, query = target.partition("?")
    query = urlencode(sorted(parse_qsl(query, keep_blank_values=True)), quote_via=quote)
    lines = [f"{name}:{value}" for name, value in headers.items()]
    request = "\n".join([method, path, query, *lines, "", ";".join(headers), "UNSIGNED-PAYLOAD"])
    scope = f"{now[:8]}/{REGION}/s3/aws4_request"
    text = "\n".join(["AWS4-HMAC-SHA256", now, scope, hashlib.sha256(request.encode()).hexdigest()])
    signature = f"AWS4{SECRET_KEY}".encode()
    for part in (*scope.split("/"), text):
        signature = hmac.digest(signature, part.encode(), "sha256")
    proof = f"Credential={ACCESS_KEY}/{scope}, SignedHeaders={';'.join(headers)}, Signature={signature.hex()}"
    return {**headers, "authorization": f"AWS4-HMAC-SHA256 {proof}"}


def _exchange(
    port: int, method: str, target: str, headers: Mapping[str, str], body: bytes
) -> tuple[HTTPResponse, bytes]:
    with closing(HTTPConnection("127.0.0.1", port, timeout=60)) as connection:
        connection.request(method, target, body, dict(headers))
        response = connection.getresponse()
        return response, response.read()


class SeaweedFS(Daemon):
    """On free loopback ports. A location is `s3://bucket/key`. `settings` point Cubegate at it."""

    def __init__(self, folder: Path) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        identities = [
            {"name": key, "credentials": [{"accessKey": key, "secretKey": SECRET_KEY}], "actions": actions}
            for key, actions in (
                (ACCESS_KEY, ["Admin", "Read", "Write", "List"]),
                (PLAIN_ACCESS_KEY, ["Read", "Write", "List"]),
            )
        ]
        (folder / "keys.json").write_text(json.dumps({"identities": identities}))
        names = [f"{it}.port{kind}" for it in ("s3", "master", "volume", "filer") for kind in ("", ".grpc")]
        ports = free_ports(len(names))
        self.port, self.settings = ports[0], _settings(ports[0])
        self._sockets = [
            Path(f"/tmp/seaweedfs-{name.replace('.port.', '-')}-{port}.sock")
            for name, port in zip(names[1::2], ports[1::2], strict=True)
        ]
        options = [
            *(f"-{name}={port}" for name, port in zip(names, ports, strict=True)),
            "-ip=127.0.0.1",
            "-master.telemetry=false",
            "-master.peers=none",
            "-master.volumeSizeLimitMB=1024",
            "-volume.max=1000",
            "-volume.minFreeSpace=10MiB",
            "-s3",
            "-s3.config=keys.json",
            "-s3.port.iceberg=0",
            # Relative, since a socket's path must be short.
            "-s3.localSocket=s3.sock",
            "-filer.localSocket=filer.sock",
            f"-dir={folder}",
        ]
        # Each bucket would otherwise begin with seven volumes.
        environment = {"HOME": str(folder), "WEED_MASTER_VOLUME_GROWTH_COPY_1": "1"}
        with (folder / "log").open("w") as log:
            command = [str(WEED), "-logtostderr", "server", *options]
            self.process = subprocess.Popen(command, cwd=folder, env=environment, stdout=log, stderr=log)
        self._await_port(self.port, folder / "log", self._stores)

    def stop(self) -> None:
        super().stop()
        for it in self._sockets:
            it.unlink(missing_ok=True)

    def _stores(self, _: socket.socket) -> bool:
        self.request("PUT", "s3://started")
        # Once it has a volume, version 4.18 holds up all writes until it is 15 seconds old.
        return all(self.request("PUT", f"s3://started/{it}", b"probe")[0] == 200 for it in ("one", "two"))

    def request(
        self, method: str, location: str, body: bytes = b"", query: str = "", **headers: str
    ) -> tuple[int, bytes]:
        """Gives the status and the body. In the name of a header, `_` stands for `-`."""
        target = quote(location.removeprefix("s3:/")) + (query and f"?{query}")
        headers = {name.replace("_", "-"): value for name, value in headers.items()}
        headers |= _signed(method, target, f"127.0.0.1:{self.port}")
        response, content = _exchange(self.port, method, target, headers, body)
        return response.status, content

    def _require(self, method: str, location: str, body: bytes = b"", query: str = "") -> bytes:
        status, content = self.request(method, location, body, query)
        if status >= 300:
            raise RuntimeError(f"{method} {location} gave {status}: {content!r}")
        return content

    def create_bucket(self, name: str = "") -> str:
        """Gives its location. Without a name, it gets a random one."""
        name = name or f"bucket-{uuid4().hex[:12]}"
        self._require("PUT", f"s3://{name}")
        return f"s3://{name}"

    def put(self, location: str, content: bytes) -> None:
        self._require("PUT", location, content)

    def get(self, location: str) -> bytes:
        return self._require("GET", location)

    def delete(self, location: str) -> None:
        self._require("DELETE", location)

    def list(self, location: str) -> dict[str, int]:
        """The sizes of all objects below a folder, by their paths within it."""
        bucket, _, prefix = f"{location.removeprefix('s3://').rstrip('/')}/".partition("/")
        query, sizes = {"list-type": "2", "prefix": prefix}, {}
        while True:
            answer = self._require("GET", f"s3://{bucket}", query=urlencode(query, quote_via=quote))
            page = ElementTree.fromstring(answer)
            for it in page.iterfind("{*}Contents"):
                sizes[it.findtext("{*}Key", "").removeprefix(prefix)] = int(it.findtext("{*}Size", ""))
            if page.findtext("{*}IsTruncated") != "true":
                return {path: size for path, size in sizes.items() if not path.endswith("/")}
            query["continuation-token"] = page.findtext("{*}NextContinuationToken", "")

    def upload(self, folder: Path, location: str) -> None:
        for file in folder.rglob("*"):
            if file.is_file():
                self.put(f"{location}/{file.relative_to(folder)}", file.read_bytes())

    def download(self, location: str, folder: Path) -> None:
        for path in self.list(location):
            (folder / path).parent.mkdir(parents=True, exist_ok=True)
            (folder / path).write_bytes(self.get(f"{location}/{path}"))


@cache
def shared_store() -> SeaweedFS:
    """One for the whole process, since it starts slowly. Each test takes buckets of its own."""
    folder = Path(tempfile.mkdtemp(prefix="seaweedfs-"))
    atexit.register(shutil.rmtree, folder)
    store = SeaweedFS(folder)
    atexit.register(store.stop)
    return store


class Fault(Enum):
    # The store never sees the request.
    ERROR_403 = auto()
    ERROR_500 = auto()
    ERROR_503 = auto()
    DROP_REQUEST = auto()
    # The store carries it out, but the client does not learn that.
    DROP_ANSWER = auto()
    ERROR_500_AFTERWARDS = auto()
    # The request waits until its rule ends, and then goes on.
    STALL = auto()
    # As a store without conditional writes.
    IGNORE_CONDITION = auto()


_ERRORS = {
    Fault.ERROR_403: (403, "AccessDenied"),
    Fault.ERROR_500: (500, "InternalError"),
    Fault.ERROR_503: (503, "SlowDown"),
}


@dataclass(frozen=True)
class Request:
    method: str
    # Decoded, as `/bucket/key?query`.
    target: str

    @property
    def is_listing(self) -> bool:
        return "list-type=" in self.target


# Whether a request gets a fault.
Choice = Callable[[Request], object]


@dataclass(eq=False)
class Rule:
    fault: Fault
    applies: Choice
    times: int | None
    hits: list[Request] = field(default_factory=list)
    ended: Event = field(default_factory=Event)


class Proxy:
    """In front of a store. `settings` point Cubegate at it, and `requests` has all that came."""

    def __init__(self, store: SeaweedFS) -> None:
        self.store, self._lock = store, Lock()
        self.requests: list[Request] = []
        self._rules: list[Rule] = []
        self._server = _ProxyServer(self)
        self.settings = _settings(self._server.server_port)
        Thread(target=self._server.serve_forever, args=[0.02], daemon=True).start()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._server.shutdown()
        self._server.server_close()

    @contextmanager
    def failing(
        self, fault: Fault, applies: Choice = lambda _: True, times: int | None = None
    ) -> Iterator[list[Request]]:
        """Spoils the chosen requests, or the first `times` of them, and gives those that it has spoiled."""
        rule = Rule(fault, applies, times)
        with self._lock:
            self._rules.append(rule)
        try:
            yield rule.hits
        finally:
            with self._lock:
                self._rules.remove(rule)
            rule.ended.set()

    def admit(self, request: Request) -> Rule | None:
        """Counts the request, and gives the oldest rule that takes it."""
        with self._lock:
            self.requests.append(request)
            for rule in self._rules:
                if len(rule.hits) != rule.times and rule.applies(request):
                    rule.hits.append(request)
                    return rule
        return None


class _ProxyServer(ThreadingHTTPServer):
    request_queue_size = 128

    def __init__(self, proxy: Proxy) -> None:
        super().__init__(("127.0.0.1", 0), _Relay)
        self.proxy = proxy


class _Relay(BaseHTTPRequestHandler):
    server: _ProxyServer
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self) -> None:
        # Clients are killed, and give up.
        with suppress(OSError, HTTPException):
            super().handle()

    def relay(self) -> None:
        length = int(self.headers.get("content-length", 0))
        body = self.rfile.read(length)
        if len(body) < length:
            raise ConnectionAbortedError
        headers = {name.lower(): value for name, value in self.headers.items()}
        rule = self.server.proxy.admit(Request(self.command, unquote(self.path)))
        fault = rule.fault if rule else None
        if fault in _ERRORS:
            return self.fail(*_ERRORS[fault])
        if fault is Fault.DROP_REQUEST:
            raise ConnectionAbortedError
        if rule and fault is Fault.STALL:
            rule.ended.wait()
        if fault is Fault.IGNORE_CONDITION and headers.pop("if-none-match", ""):
            # The client's signature covers that header.
            headers |= _signed(self.command, self.path, headers["host"])
        response, content = _exchange(self.server.proxy.store.port, self.command, self.path, headers, body)
        if fault is Fault.DROP_ANSWER:
            raise ConnectionAbortedError
        if fault is Fault.ERROR_500_AFTERWARDS:
            return self.fail(*_ERRORS[Fault.ERROR_500])
        self.answer(response.status, {name.lower(): value for name, value in response.getheaders()}, content)

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = relay

    def fail(self, status: int, code: str) -> None:
        self.answer(status, {}, f"<Error><Code>{code}</Code></Error>".encode())

    def answer(self, status: int, headers: dict[str, str], content: bytes) -> None:
        self.send_response_only(status)
        for name, value in {"content-length": str(len(content)), **headers}.items():
            if name not in ("transfer-encoding", "connection"):
                self.send_header(name, value)
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(content)

    def log_message(self, *_: object) -> None:
        pass
