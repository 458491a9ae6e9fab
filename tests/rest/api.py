"""A user of the HTTP port."""

from urllib.parse import quote

import requests

from rights.tenants import PASSWORD
from upkeep.site import wait_until

ENDED = ("finished", "failed", "canceled")


def segment(name):
    """As one part of a path."""
    return quote(name, safe="")


def values(rowset):
    assert rowset["rowCount"] == len(rowset["rows"])
    return [[field["value"] for field in row["fields"]] for row in rowset["rows"]]


def assert_has(document, **expected):
    """A type stands for any of its values."""
    found = {
        key: type(document[key]) if isinstance(value, type) else document[key]
        for key, value in expected.items()
    }
    assert found == expected


class Api:
    """Paths without a leading slash are under /api/v1."""

    def __init__(self, gateway, user):
        self.gateway, self.user = gateway, user
        self.address = f"{gateway.host}:{gateway.http_port}"
        self.url = f"http://{self.address}"

    def send(self, method, path, json=None, **options):
        options.setdefault("auth", self.user and (self.user.encode(), PASSWORD))
        url = self.url + (path if path.startswith("/") else f"/api/v1/{path}")
        with requests.Session() as client:
            client.trust_env = False
            return client.request(method, url, json=json, timeout=120, allow_redirects=False, **options)

    def call(self, method, path, json=None, status=200, **options):
        response = self.send(method, path, json, **options)
        assert response.status_code == status, f"{method} {path}: {response.status_code} {response.text}"
        return (
            response.json() if response.headers.get("Content-Type") == "application/json" else response.text
        )

    def get(self, path, **params):
        return self.call("GET", path, params=params)

    def post(self, path, **body):
        return self.call("POST", path, body)

    def put(self, path, **body):
        return self.call("PUT", path, body)

    def delete(self, path, **params):
        return self.call("DELETE", path, params=params)

    def refused(self, status, method, path, json=None, **options):
        """Gives the message."""
        return self.call(method, path, json, status, **options)["msg" if "/kylin/" in path else "message"]

    def sql(self, sql, **options):
        return self.post("sql", sql=sql, **options)

    def run(self, *statements, **options):
        """Gives the rows of the last statement."""
        return [self.sql(statement, **options) for statement in statements][-1]["rows"]

    def open(self, configs=None):
        return self.post("sessions", configs=configs or {})["identifier"]

    def start(self, session, statement, **options):
        return self.post(f"sessions/{session}/operations/statement", statement=statement, **options)[
            "identifier"
        ]

    def page(self, operation, **params):
        return values(self.get(f"operations/{operation}/rowset", **params))

    def state(self, operation):
        return self.get(f"operations/{operation}/event")["state"]

    def await_job(self, job, state="finished"):
        wait_until(lambda: self.get(f"jobs/{job}")["state"] in (state, *ENDED))
        found = self.get(f"jobs/{job}")
        assert found["state"] == state, found
        return found
