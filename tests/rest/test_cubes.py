"""Tables, cubes, segments and cuboids."""

import pytest

from rest.api import assert_has, segment
from rest.shops import APRIL, FEBRUARY, JANUARY, MARCH, MONTHS
from upkeep.site import BY_CITY, wait_until


def test_tables_come_with_their_columns(ann, shop):
    shop.run(
        "CREATE TABLE prices (p DECIMAL(10,2) COMMENT 'net') COMMENT 'today'", "CREATE VIEW v AS SELECT 1"
    )
    assert shop.name in ann.get("databases")
    tables = ann.get(f"databases/{shop.name.upper()}/tables")
    kinds = {"prices": "TABLE", "sales": "TABLE", "stores": "TABLE", "v": "VIEW"}
    assert {it["name"]: it["kind"] for it in tables} == kinds
    column = {"name": "p", "type": "decimal(10,2)", "comment": "net"}
    assert_has(tables[0], database=shop.name, comment="today", columns=[column])
    ann.refused(404, "GET", "databases/shop%25/tables")


def test_a_cube_s_document_has_its_definition(ann, shop):
    cube = ann.get(shop.cube)
    assert ann.get("cubes", database=shop.name) == [cube]
    assert_has(cube, database=shop.name, name=shop.name, owner="ann", status="unbuilt", bytes=0, segments=[])
    assert_has(cube, cuboidCount=2, partitioning={"column": "day", "format": None, "every": "MONTH"})
    assert [[cube["statement"]]] == shop.run(f"SHOW CREATE CUBE {shop.name}")
    places = [(it["table"], it["column"]) for it in cube["dimensions"]]
    assert places == [(0, "day"), (0, "store"), (1, "city")]
    assert [it["name"] for it in cube["measures"]] == ["total", "buyers"]


def test_joins_name_their_parents_and_keys(ann, shop):
    shop.run(
        "CREATE TABLE towns (name STRING, twin INT)",
        "CREATE CUBE flake FROM sales JOIN stores s ON store = s.id LEFT JOIN towns ON s.city = name"
        " LEFT JOIN stores t ON twin = t.id DIMENSIONS (t.city, q + twin AS mixed)",
    )
    cube = ann.get(f"cubes/{shop.name}/flake")
    fact, first, towns, second = cube["tables"]
    assert fact == {"database": shop.name, "name": "sales", "alias": "sales", "join": None}
    assert first["name"] == second["name"] == "stores" and first["alias"] != second["alias"]
    assert [it["join"] for it in (first, towns, second)] == [
        {"kind": kind, "parents": [parent], "keys": [{"foreign": foreign, "own": own}]}
        for kind, parent, foreign, own in [
            ("inner", 0, "sales.store", f"{first['alias']}.id"),
            ("left", 1, f"{first['alias']}.city", "towns.name"),
            ("left", 2, "towns.twin", f"{second['alias']}.id"),
        ]
    ]
    assert [(it["table"], it["column"]) for it in cube["dimensions"]] == [(3, "city"), (None, None)]


def test_unbuilt_ranges_are_holes_and_those_that_touch_are_one(ann, shop):
    shop.run("INSERT INTO sales VALUES (1, 'cy', 16, '2024-04-01')")
    job = ann.await_job(shop.submit(start=FEBRUARY, end=MARCH)["id"])
    cube, (built,) = ann.get(shop.cube), ann.get(f"{shop.cube}/segments")
    assert_has(cube, status="partial", segments=[built], newFiles=0)
    assert [(it["range"]["start"], it["rows"]) for it in cube["holes"]] == [(JANUARY, 2), (MARCH, 2)]
    assert_has(built, status="ready", reason=None, rows=1, job=job["id"], range=job["range"])
    assert 0 < built["bytes"] <= cube["bytes"] and job["started"] <= built["built"] <= job["ended"]


def test_new_files_and_stale_segments_show_until_the_next_build(ann, shop):
    shop.build().run(
        "INSERT INTO sales VALUES (1, 'cy', 16, '2024-04-01'), (1, 'cy', 32, NULL)",
        "ALTER TABLE sales DROP PARTITION (day = '2024-02-01')",
    )
    cube = ann.get(shop.cube)
    assert_has(cube, status="stale", newFiles=2, reason=str)
    states = [(it["status"], bool(it["reason"])) for it in cube["segments"]]
    assert states == [("ready", False), ("stale", True), ("ready", False)]
    assert_has(ann.get(shop.build().cube), status="ready", newFiles=0, holes=[], reason=None)
    assert [start for start, _ in shop.ranges()] == [None, JANUARY, MARCH, APRIL]


def test_a_cuboid_counts_the_queries_that_it_answers(ann, shop):
    def cuboids(field):
        return {tuple(sorted(it["dimensions"])): it[field] for it in ann.get(f"{shop.cube}/cuboids")}

    base, by_city = ("city", "day", "store"), ("city",)
    assert cuboids("rows") == {base: None, by_city: None}
    shop.run("INSERT INTO sales SELECT store, buyer, q, day + INTERVAL 1 DAY FROM sales WHERE month(day) = 1")
    shop.build()
    assert cuboids("rows") == {base: 6, by_city: 4}
    assert cuboids("hits") == {base: 0, by_city: 0}
    uncached = {"database": shop.name, "settings": {"query.cache.enabled": "false"}}
    ann.run(BY_CITY, BY_CITY, "SELECT day, SUM(q) FROM sales GROUP BY day", **uncached)
    assert cuboids("hits") == {base: 1, by_city: 2}
    shop.run(f"ALTER CUBE {shop.name} ADD CUBOID (day)")
    wait_until(lambda: cuboids("rows")[("day",)])
    assert cuboids("hits") == {base: 1, by_city: 2, ("day",): 0}


def test_a_cube_is_disabled_enabled_purged_and_dropped(ann, shop):
    assert shop.build().ranges() == MONTHS
    assert ann.call("PATCH", shop.cube, {"enabled": False})["status"] == "disabled"
    assert ann.sql(BY_CITY, database=shop.name)["route"]["kind"] == "source"
    assert ann.call("PATCH", shop.cube, {"enabled": True})["status"] == "ready"
    assert_has(ann.delete(f"{shop.cube}/segments"), status="unbuilt", segments=[])
    ann.delete(shop.cube)
    for request in [
        *(("GET", shop.cube + it) for it in ("", "/segments", "/cuboids")),
        *(("DELETE", shop.cube + it) for it in ("", "/segments")),
        ("PATCH", shop.cube, {"enabled": True}),
        ("POST", f"{shop.cube}/jobs", {}),
    ]:
        assert shop.name in ann.refused(404, *request)


@pytest.mark.parametrize("name", ['it\'s "a" `b`', "a.b/c\\d", "倉庫 Ü", "50%_?#", "${env:x}; --"])
def test_an_odd_name_works_in_paths(ann, name):
    quoted, path = "`" + name.replace("`", "``") + "`", f"cubes/{segment(name)}/{segment(name)}"
    ann.run(
        f"CREATE DATABASE {quoted}",
        f"CREATE TABLE {quoted}.facts AS SELECT 1 AS {quoted}",
        f"CREATE CUBE {quoted}.{quoted} FROM {quoted}.facts DIMENSIONS ({quoted})",
    )
    (table,) = ann.get(f"databases/{segment(name)}/tables")
    assert [it["name"].lower() for it in table["columns"]] == [name.lower()]
    ann.await_job(ann.call("POST", f"{path}/jobs", {}, 202)["id"])
    assert_has(ann.get(path), database=name.lower(), name=name.lower(), status="ready")
    assert len(ann.get("jobs", database=name, cube=name)) == len(ann.get(f"{path}/cuboids")) == 1
    assert ann.put(f"/kylin/api/cubes/{segment(name)}/disable")["status"] == "DISABLED"
    ann.delete(path)
    assert ann.get("cubes", database=name) == []
    ann.run(f"DROP DATABASE {quoted} CASCADE")
