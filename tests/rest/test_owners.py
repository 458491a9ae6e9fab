"""An id is of no use to another user, even in a shared engine."""

import pytest

from rest.api import Api
from upkeep.site import ENDLESS


@pytest.fixture(scope="module")
def gateway(launch):
    with launch("engine.share.level=SERVER", "___eve___.proxy.users=ann") as started:
        yield started


@pytest.mark.parametrize("name", ["bob", "root"])
def test_another_user_cannot_use_read_cancel_or_close(gateway, ann, name):
    other, session = Api(gateway, name), ann.open()
    done, running = ann.start(session, "SELECT 'private'"), ann.start(session, ENDLESS, runAsync=True)
    for request in [
        *(("GET", f"sessions/{session}{it}") for it in ("", "/operations", "/info/47")),
        ("POST", f"sessions/{session}/operations/statement", {"statement": "SELECT 1"}),
        ("POST", f"sessions/{session}/operations/tables", {}),
        ("POST", "sql", {"sql": "SELECT 1", "session": session}),
        *(("GET", f"operations/{done}/{it}") for it in ("event", "rowset", "log", "resultsetmetadata")),
        *(("PUT", f"operations/{running}", {"action": it}) for it in ("cancel", "close")),
        ("DELETE", f"sessions/{session}"),
    ]:
        other.refused(404, *request)
    assert ann.page(done) == [["private"]]
    assert ann.state(running) == "RUNNING_STATE"


def test_users_list_only_their_own_sessions_and_queries(root, ann, bob):
    sessions = {api: api.open() for api in (ann, bob)}
    queries = {api: api.sql(f"SELECT '{api.user}'", session=it)["id"] for api, it in sessions.items()}
    for api in (ann, bob):
        assert [it["identifier"] for it in api.get("sessions")] == [sessions[api]]
        assert {it["user"] for it in api.get("queries")} == {api.user}
    assert [it["id"] for it in root.get("queries", limit=2)] == [queries[bob], queries[ann]]


def test_a_proxy_s_session_belongs_to_the_proxy(ann, eve):
    session = eve.open({"hive.server2.proxy.user": "ann"})
    assert eve.run("SELECT current_user()", session=session) == [["ann"]]
    assert eve.get(f"sessions/{session}")["user"] == "ann"
    ann.refused(404, "POST", "sql", {"sql": "SELECT 1", "session": session})


def test_only_an_administrator_stops_a_shared_engine(root, ann):
    session, (engine,) = ann.open(), root.get("admin/engine")
    assert ann.get("admin/engine", all="true") == []
    ann.refused(403, "DELETE", "admin/engine?kill=true")
    ann.refused(403, "DELETE", f"admin/engine/{engine['id']}?kill=true")
    assert ann.run("SELECT 1", session=session) == [[1]]
