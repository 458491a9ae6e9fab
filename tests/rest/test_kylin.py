"""Kylin's routes, as scripts call them."""

import pytest

from rest.api import assert_has
from rest.shops import APRIL, FEBRUARY, JANUARY, MARCH, MONTHS

TEN = "SELECT value FROM generate_series(1, 10) ORDER BY 1"
HOUR = 3_600_000


def test_an_administrator_has_kylin_s_role(root):
    details = root.call("POST", "/kylin/api/user/authentication")["userDetails"]
    assert details == {
        "username": "root",
        "authorities": [{"authority": "ROLE_ADMIN"}, {"authority": "staff"}],
    }


@pytest.mark.parametrize(
    ("sql", "paging", "expected"),
    [
        (TEN, {"limit": 0, "offset": 0}, range(1, 11)),
        (TEN, {"limit": 3}, [1, 2, 3]),
        (TEN, {"limit": 3, "offset": 4}, [5, 6, 7]),
        (TEN, {"offset": 8}, [9, 10]),
        (TEN, {"limit": 3, "offset": 20}, []),
        (f"{TEN} LIMIT 5", {"limit": 2}, range(1, 6)),
        (f"{TEN};", {"limit": 1}, [1]),
        ("SELECT value FROM generate_series(1, 99999) ORDER BY 1", {"offset": 99998}, [99999]),
    ],
)
def test_a_query_takes_a_limit_and_an_offset(ann, sql, paging, expected):
    result = ann.post("/kylin/api/query", sql=sql, project="default", acceptPartial=False, **paging)
    assert_has(result, results=[[str(it)] for it in expected], isException=False, partial=False)


def test_a_limit_does_not_cut_what_a_statement_writes(ann, shop):
    ann.post("/kylin/api/query", sql=f"CREATE TABLE ten AS {TEN}", project=shop.name, limit=3)
    assert shop.run("SELECT COUNT(*) FROM ten") == [[10]]
    assert ann.get("sessions") == []


def test_errors_have_kylin_s_form(ann):
    failed = ann.post("/kylin/api/query", sql="SELEC 1", project="default")
    assert failed["isException"] and "SELEC" in failed["exceptionMessage"]
    refusal = ann.call("POST", "/kylin/api/query", {"sql": "SELECT 1", "project": "nowhere"}, 404)
    assert refusal["code"] == "999" and "nowhere" in refusal["msg"]


def test_a_range_is_widened_to_whole_units(ann, shop):
    for times, expected in [
        ({"startTime": FEBRUARY, "endTime": MARCH}, MONTHS[1:2]),
        ({"startTime": str(FEBRUARY), "endTime": str(APRIL)}, MONTHS[1:]),
        ({"startTime": FEBRUARY + HOUR, "endTime": MARCH + HOUR}, MONTHS[1:]),
        ({"startTime": 0, "endTime": FEBRUARY}, MONTHS[:1]),
        ({"endTime": MARCH}, MONTHS[:2]),
        ({"startTime": MARCH, "endTime": 2**63 - 1}, MONTHS[2:]),
        ({"startTime": 0, "endTime": 2**63 - 1}, MONTHS),
        ({}, MONTHS),
    ]:
        ann.await_job(ann.put(f"{shop.kylin_cube}/rebuild", buildType="BUILD", **times)["uuid"])
        assert shop.ranges() == expected, times
        ann.put(f"{shop.kylin_cube}/purge")


def test_a_cube_without_partitions_is_built_whole(ann, shop):
    shop.run("CREATE CUBE whole FROM sales DIMENSIONS (store)")
    job = ann.put("/kylin/api/cubes/WHOLE/rebuild", buildType="BUILD", startTime=JANUARY, endTime=FEBRUARY)
    ann.await_job(job["uuid"])
    (built,) = ann.get("/kylin/api/cubes/whole")["segments"]
    assert_has(built, name="FULL_BUILD", input_records=4, last_build_job_id=job["uuid"])


def test_a_senseless_build_is_refused(ann, shop):
    for wrong in ({"startTime": MARCH, "endTime": JANUARY}, {"endTime": "soon"}, {"buildType": "REBUILD"}):
        ann.refused(400, "PUT", f"{shop.kylin_cube}/rebuild", {"buildType": "BUILD", **wrong})
    assert ann.get("jobs", database=shop.name) == []


def test_a_name_in_two_databases_needs_its_database(ann, shop):
    ann.run(f"CREATE CUBE default.{shop.name} FROM {shop.name}.sales DIMENSIONS (store)")
    assert f"default.{shop.name}" in ann.refused(409, "PUT", f"{shop.kylin_cube}/purge")
    ann.delete(f"/kylin/api/cubes/default.{shop.name}")
    assert ann.get(shop.kylin_cube)["project"] == shop.name


def test_cubes_are_filtered_and_paged(ann, shop):
    def names(**params):
        return [it["name"] for it in ann.get("/kylin/api/cubes", projectName=shop.name.upper(), **params)]

    shop.run(*(f"CREATE CUBE {it} FROM sales DIMENSIONS (store)" for it in "ab"))
    assert names(cubeName="") == ["a", "b", shop.name]
    assert names(cubeName="B") == names(offset=1, limit=1) == ["b"]


def test_jobs_are_filtered_and_paged(ann, shop):
    def ids(**params):
        return [it["uuid"] for it in ann.get("/kylin/api/jobs", projectName=shop.name, **params)]

    finished, stopped = ann.await_job(shop.submit()["id"])["id"], shop.block()
    ann.put(f"/kylin/api/jobs/{stopped}/pause")
    assert (
        ids(timeFilter=4)
        == ids(status=[4, 32])
        == ids(status="4,32")
        == ids(status="")
        == [stopped, finished]
    )
    assert ids(status=4) == ids(cubeName=shop.name) == ids(offset=1) == [finished]
    assert ids(status=32) == ids(limit=1) == [stopped]
    assert ids(status=8) == []


def test_a_failed_job_is_resumed_once_its_cause_is_gone(ann, shop):
    shop.run("CREATE CUBE odd FROM sales DIMENSIONS (store) MEASURES (SUM(CAST(buyer AS INT)))")
    job = ann.put("/kylin/api/cubes/odd/rebuild", buildType="BUILD")["uuid"]
    ann.await_job(job, "failed")
    assert_has(ann.get(f"/kylin/api/jobs/{job}"), job_status="ERROR", error=str)
    shop.run("TRUNCATE TABLE sales", "INSERT INTO sales VALUES (1, '5', 1, '2024-01-01')")
    ann.put(f"/kylin/api/jobs/{job}/resume")
    ann.await_job(job)
    done = ann.get(f"/kylin/api/jobs/{job}")
    assert_has(done, job_status="FINISHED", progress=100, related_cube="odd", submitter="ann", error=None)
    ann.refused(409, "PUT", f"/kylin/api/jobs/{job}/cancel")
