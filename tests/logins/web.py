"""Plain requests to the HTTP port."""

import http.client
import json
import warnings
from contextlib import closing

import impala.dbapi
import impala.error

from logins.hive_clients import basic
from logins.login import Refused, driver


def post(connection, path, authorization=None):
    connection.request("POST", path, headers={"Authorization": authorization} if authorization else {})
    response = connection.getresponse()
    text = response.read().decode()
    if response.status != 200:
        is_json = response.getheader("Content-Type") == "application/json"
        raise Refused(f"{response.status} {json.loads(text)['message'] if is_json else text.strip()}")
    return text


def connect(gateway):
    return http.client.HTTPConnection(gateway.host, gateway.http_port, timeout=120)


def ask_for_token(gateway, authorization):
    with closing(connect(gateway)) as connection:
        return json.loads(post(connection, "/api/v1/tokens", authorization))


def token_of(gateway, login):
    return ask_for_token(gateway, basic(login))["token"]


def show_token(gateway, token):
    """Gives the reason of a refusal, which impyla does not."""
    with closing(connect(gateway)) as connection:
        post(connection, "/cliservice", f"Bearer {token}")


def _connect_impyla(gateway, token):
    http = {"use_http_transport": True, "http_path": "cliservice", "retries": 1}
    # It warns of a token without TLS.
    with warnings.catch_warnings(action="ignore"):
        return impala.dbapi.connect(gateway.host, gateway.http_port, auth_mechanism="JWT", jwt=token, **http)


by_token = driver(_connect_impyla, impala.error.Error)
