"""A deployment on ZooKeeper."""

from itertools import cycle

from clients.conftest import join, zookeeper  # noqa: F401
from harness.server import Gateway
from harness.zookeeper import ZooKeeper
from rest.api import Api
from rest.scrape import Scrape
from upkeep.site import ENDLESS, wait_until


def test_a_session_and_its_pages_go_on_at_either_gateway_and_outlive_the_first(join):  # noqa: F811
    first, second = Api(join(), "ann"), Api(join(), "ann")
    session = first.open()
    second.start(session, "SET hivevar:last = 30000")
    operation = first.start(session, "SELECT value FROM generate_series(1, ${last}) ORDER BY 1")
    endless = first.start(session, ENDLESS, runAsync=True)
    second.put(f"operations/{endless}", action="cancel")
    wait_until(lambda: first.state(endless) == "CANCELED_STATE")
    assert len(second.get("admin/server")) == 2

    rows = []
    for api, _ in zip(cycle((first, second)), range(40)):
        rows += api.page(operation, maxrows=333)
    assert 0 < len(rows) < 30000
    first.gateway.process.kill()
    first.gateway.process.wait()
    while page := second.page(operation, maxrows=5000):
        rows += page
    assert rows == [[it] for it in range(1, 30001)]

    assert second.run("SELECT ${last}", session=session) == [[30000]]
    assert second.get("sessions")[0]["kyuubiInstance"] == second.address
    second.delete(f"sessions/{session}")
    assert second.get("sessions") == []


def test_without_zookeeper_a_gateway_is_healthy_but_not_ready(tmp_path):
    with ZooKeeper(tmp_path / "zookeeper") as registry:
        settings = (f"ha.addresses={registry.address}", "job.engine.enabled=false")
        with Gateway(tmp_path / "home", *settings) as gateway:
            api = Api(gateway, None)
            assert api.get("/ready") == "ready\n"
            assert Scrape(api).total("registry_up") == 1
            registry.stop()
            assert "registry" in api.refused(503, "GET", "/ready")
            assert api.get("/health") == "ok\n"
            assert Scrape(api).labelled("registry_up") == [({}, 0)]
            gateway.process.kill()
