"""Kyuubi's routes for administration, and what others than administrators get of them."""

from pathlib import Path
from uuid import uuid4

from rest.api import Api, assert_has
from upkeep.site import ENDLESS, wait_until


def ids(listed):
    return [it["identifier"] for it in listed]


def test_an_administrator_lists_and_closes_anybody_s_sessions(root, ann, bob):
    first, second = ann.open(), bob.open()
    assert ids(root.get("admin/sessions")) == [first, second]
    assert ids(root.get("admin/sessions", users="bob,eve", sessionType="INTERACTIVE")) == [second]
    assert root.get("admin/sessions", sessionType="BATCH") == []
    assert [it.get("sessions/count")["openSessionCount"] for it in (root, ann)] == [2, 1]
    root.delete(f"admin/sessions/{first}")
    ann.refused(404, "GET", f"sessions/{first}")
    root.refused(404, "DELETE", f"admin/sessions/{first}")
    assert ids(root.get("admin/sessions")) == [second]


def test_an_administrator_lists_and_closes_anybody_s_operations(root, ann, bob):
    session = ann.open()
    endless, other = ann.start(session, ENDLESS, runAsync=True), bob.start(bob.open(), "SELECT 1")
    assert ids(root.get("admin/operations")) == [endless, other]
    assert ids(root.get("admin/operations", users="bob")) == [other]
    assert ids(root.get("admin/operations", sessionHandle=session)) == [endless]
    root.delete(f"admin/operations/{endless}")
    assert ann.get(f"sessions/{session}/operations") == []
    root.refused(404, "DELETE", f"admin/operations/{endless}")


def test_gateways_are_listed_with_kyuubi_s_fields(root, gateway):
    (server,) = root.get("admin/server")
    assert_has(server, nodeName=str, namespace="cubegate", instance=gateway.address, status="Running")
    assert_has(server, host=gateway.host, port=gateway.port)
    assert server["attributes"]["pid"] == str(gateway.process.pid)
    root.refused(404, "DELETE", f"admin/server/{uuid4()}")


def test_an_administrator_drains_a_gateway(start):
    root = Api(start(), "root")
    root.delete(f"admin/server/{root.get('admin/server')[0]['nodeName']}")
    assert root.gateway.process.wait(120) == 0


def test_engines_are_listed_with_kyuubi_s_fields(ann):
    ((own, pid),) = ann.run("SELECT id, pid FROM system.engine")
    ann.open()
    (engine,) = ann.get("admin/engine", type="SPARK_SQL", sharelevel="USER", subdomain="default")
    assert_has(engine, version=str, user="ann", engineType=str, sharelevel="USER", subdomain="default")
    assert_has(engine, instance=str, namespace="cubegate", attributes=dict)
    assert_has(engine, id=own, pid=pid, state="serving", sessions=1, runningStatements=0, memory=int)
    assert ann.get("admin/engine", sharelevel="SERVER") == ann.get("admin/engine", subdomain="other") == []
    ann.refused(400, "GET", "admin/engine?sharelevel=PLANET")


def test_users_see_and_stop_only_their_own_engines(root, ann, eve):
    ann.run("SELECT 1")
    session, (others,), (own,) = eve.open(), ann.get("admin/engine"), eve.get("admin/engine", all="true")
    assert own["user"] == "eve"
    assert {"ann", "eve"} <= {it["user"] for it in root.get("admin/engine", all="true")}
    assert [it["id"] for it in root.get("admin/engine", proxyUser="eve")] == [own["id"]]
    eve.refused(403, "GET", "admin/engine?proxyUser=ann")
    eve.refused(403, "DELETE", "admin/engine?proxyUser=ann&kill=true")
    eve.refused(403, "DELETE", f"admin/engine/{others['id']}?kill=true")
    assert ann.run("SELECT id FROM system.engine") == [[others["id"]]]
    eve.delete("admin/engine", kill="true")
    eve.refused(404, "GET", f"sessions/{session}")
    wait_until(lambda: not Path(f"/proc/{own['pid']}").exists())
    wait_until(lambda: eve.get("admin/engine") == [])
    eve.refused(404, "DELETE", "admin/engine")


def test_a_drained_engine_serves_its_sessions_to_their_end(root, eve):
    session, (engine,) = eve.open(), eve.get("admin/engine")
    root.delete(f"admin/engine/{engine['id']}")
    wait_until(lambda: [it["state"] for it in eve.get("admin/engine")] == ["draining"])
    assert eve.run("SELECT 1", session=session) == [[1]]
    eve.delete(f"sessions/{session}")
    wait_until(lambda: eve.get("admin/engine") == [])


def test_the_rest_is_for_administrators(root, ann):
    session = ann.open()
    operation, server = ann.start(session, "SELECT 1"), root.get("admin/server")[0]["nodeName"]
    for path in ("admin/sessions", "admin/operations", "admin/server", "/metrics"):
        assert "administrator" in ann.refused(403, "GET", path)
    for path in (f"sessions/{session}", f"operations/{operation}", f"server/{server}"):
        assert "administrator" in ann.refused(403, "DELETE", f"admin/{path}")
    assert ann.page(operation) == [[1]]
