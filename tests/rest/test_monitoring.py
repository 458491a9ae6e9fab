"""Metrics and logs."""

import json
from uuid import uuid4

from rest.api import Api
from rest.scrape import Scrape
from upkeep.site import BY_CITY, ENDLESS, wait_until


def growth(root, action, name, **labels):
    before = Scrape(root).total(name, **labels)
    action()
    return Scrape(root).total(name, **labels) - before


def test_statements_are_counted_by_engine_route_and_state(root, ann, shop):
    shop.build()
    for labels, action in [
        ({"route": "cube", "state": "finished"}, lambda: shop.run(BY_CITY)),
        ({"route": "source", "state": "finished"}, lambda: shop.run("SELECT * FROM sales")),
        ({"state": "failed"}, lambda: ann.refused(400, "POST", "sql", {"sql": "SELEC"})),
    ]:
        assert growth(root, action, "engine_statement_seconds_count", owner="ann", **labels) == 1


def test_an_engine_s_gauges_follow_its_work(root, ann):
    ann.start(ann.open(), ENDLESS, runAsync=True)
    ann.open()
    scrape, (engine,) = Scrape(root), ann.get("admin/engine")
    labels = {"engine": engine["id"], "share_level": "USER", "owner": "ann", "subdomain": "default"}
    for name, value in {"up": 1, "sessions": 2, "running_statements": 1, "jobs": 0}.items():
        assert scrape.labelled(f"engine_{name}", owner="ann") == [(labels, value)]
    assert scrape.total("engine_memory_limit_bytes", owner="ann") == engine["memoryLimit"] > 0
    assert scrape.total("engine_launch_seconds_count", share_level="USER", outcome="started") >= 1
    assert scrape.total("connections", front="http") >= 1


def test_requests_are_counted_by_route_and_not_by_path(root, ann):
    def count(method, path, /, **labels):
        return growth(root, lambda: ann.send(method, path), "http_request_seconds_count", **labels)

    assert count("GET", f"sessions/{uuid4()}", route="/api/v1/sessions/{session}", status="404") == 1
    assert count("GET", f"/{uuid4()}", route="other", method="GET") == 1
    assert count("BREW", "ping", method="other", status="405") == 1


def test_refused_logins_are_counted(root, bob):
    def guess():
        bob.refused(401, "GET", "ping", auth=("nobody", "wrong"))

    assert growth(root, guess, "gate_events_total", front="http", outcome="refused") == 1


def test_an_odd_user_name_survives_as_a_label(start):
    name = 'domain\\nora"} 1 # é'
    api = Api(start("authentication=NONE", "server.administrators="), name)
    api.run("SELECT 1")
    assert [labels["owner"] for labels, _ in Scrape(api).labelled("engine_up")] == [name]


def test_json_logs_have_the_response_s_operation_id_in_gateway_and_engine(start):
    ann = Api(start("log.format=json"), "ann")
    response = ann.send("POST", "sql", {"sql": "SELECT 'two\nlines'"})
    operation, home = response.headers["X-Cubegate-Operation"], ann.gateway.home
    assert response.json()["id"] == operation
    (engine_log,) = (home / "logs").glob("engine-*.log")
    for log in (home / "gateway.log", engine_log):
        wait_until(lambda log=log: operation in log.read_text())
        lines = [json.loads(line) for line in log.read_text().splitlines()]
        assert all({"timestamp", "level", "message"} <= line.keys() for line in lines)
        assert operation in [line.get("span", line).get("operation") for line in lines]
