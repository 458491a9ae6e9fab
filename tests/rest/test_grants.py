"""Logins and grants hold on every route."""

import re
from uuid import uuid4

from rest.api import Api
from upkeep.site import BY_CITY


def test_every_route_but_the_probes_needs_a_login(gateway):
    nobody, unguarded = Api(gateway, None), {}
    paths = nobody.get("openapi.json")["paths"]
    assert len(paths) > 50
    for template, methods in paths.items():
        for method in methods:
            response = nobody.send(method, re.sub(r"\{\w+\}", str(uuid4()), template), {})
            if response.status_code == 401:
                assert response.headers["WWW-Authenticate"].startswith("Basic")
            else:
                unguarded[template] = response.status_code
    assert unguarded == {"/health": 200, "/ready": 200}


def test_a_token_stands_for_the_password(gateway, ann):
    nobody, token = Api(gateway, None), ann.post("tokens")["token"]
    assert nobody.call("GET", "me", headers={"Authorization": f"Bearer {token}"})["user"] == "ann"
    nobody.refused(401, "POST", "tokens", headers={"Authorization": f"Bearer {token}"})
    nobody.refused(401, "GET", "me", headers={"Authorization": f"Bearer x{token}"})


def test_without_a_grant_nothing_is_listed_or_found(ann, bob, shop):
    job = ann.await_job(shop.submit()["id"])["id"]
    for path in (
        "databases",
        "cubes",
        "jobs",
        *(f"/kylin/api/{it}" for it in ("projects", "cubes", "models", "jobs")),
    ):
        assert shop.name in str(ann.get(path)) and shop.name not in str(bob.get(path)), path
    for request in [
        *(("GET", shop.cube + it) for it in ("", "/segments", "/cuboids")),
        *(("DELETE", it) for it in (shop.cube, f"{shop.cube}/segments", shop.kylin_cube)),
        *(("GET", it) for it in (f"jobs/{job}", f"/kylin/api/jobs/{job}", shop.kylin_cube)),
        ("GET", f"databases/{shop.name}/tables"),
        ("GET", f"/kylin/api/tables_and_columns?project={shop.name}"),
        ("GET", f"/kylin/api/cube_desc/{shop.name}"),
        ("PATCH", shop.cube, {"enabled": False}),
        ("POST", f"{shop.cube}/jobs", {}),
        ("POST", "sql", {"sql": f"SELECT * FROM {shop.name}.sales"}),
        ("PUT", f"jobs/{job}", {"action": "cancel"}),
        ("PUT", f"{shop.kylin_cube}/rebuild", {"buildType": "BUILD"}),
    ]:
        assert "not found" in bob.refused(404, *request)


def test_only_granted_tables_and_columns_are_listed(bob, shop):
    shop.run("GRANT SELECT (store, q) ON TABLE sales TO USER bob")
    (table,) = bob.get(f"databases/{shop.name}/tables")
    assert [it["name"] for it in table["columns"]] == ["store", "q"]
    (table,) = bob.get("/kylin/api/tables_and_columns", project=shop.name)
    assert [it["column_NAME"] for it in table["columns"]] == ["store", "q"]


def test_a_hidden_cube_answers_without_being_named(bob, shop):
    shop.build().run(*(f"GRANT SELECT ON TABLE {it} TO USER bob" for it in ("sales", "stores")))
    session = bob.open({"use:database": shop.name, "query.cache.enabled": "false"})
    routes = [
        bob.sql(BY_CITY, session=session)["route"],
        bob.get(f"operations/{bob.start(session, BY_CITY)}/event")["route"],
        bob.get("queries")[0]["route"],
    ]
    assert [(it["kind"], it["cuboids"]) for it in routes] == [("cube", [])] * 3
    assert bob.post("/kylin/api/query", sql=BY_CITY, project=shop.name)["cube"] == ""


def test_seeing_a_cube_gives_neither_hits_nor_logs_nor_the_right_to_change_it(ann, bob, shop):
    job = ann.await_job(shop.submit()["id"])["id"]
    shop.run(f"GRANT SELECT ON CUBE {shop.name} TO USER bob")
    assert bob.get(shop.cube)["status"] == "ready"
    assert [it["hits"] for it in bob.get(f"{shop.cube}/cuboids")] == [None, None]
    assert bob.get(f"jobs/{job}")["log"] is None
    for request in [
        *(("DELETE", it) for it in (shop.cube, f"{shop.cube}/segments")),
        ("PATCH", shop.cube, {"enabled": False}),
        ("POST", f"{shop.cube}/jobs", {}),
        ("PUT", f"jobs/{job}", {"action": "pause"}),
        ("PUT", f"{shop.kylin_cube}/rebuild", {"buildType": "REFRESH"}),
    ]:
        bob.refused(403, *request)
    shop.run(f"GRANT BUILD ON CUBE {shop.name} TO USER bob")
    submitted = bob.put(f"{shop.kylin_cube}/rebuild", buildType="REFRESH")["uuid"]
    assert bob.await_job(submitted)["submitter"] == "bob"
