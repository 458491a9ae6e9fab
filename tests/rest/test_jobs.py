"""Starting, watching and steering jobs."""

from rest.api import assert_has
from rest.shops import APRIL, FEBRUARY, JANUARY, MARCH, MONTHS


def test_a_job_records_what_was_asked_and_done(ann, shop):
    job = ann.await_job(shop.submit(start=JANUARY, end=MARCH, priority=-3)["id"])
    assert_has(job, database=shop.name, cube=shop.name, kind="build", submitter="ann", priority=-3)
    assert_has(job, range={"start": JANUARY, "end": MARCH}, progress=1, attempts=1, error=None, engine=str)
    assert APRIL < job["submitted"] <= job["started"] <= job["ended"]
    assert "committed 2 segments" in job["log"]
    assert ann.get("jobs", database=shop.name) == [{**job, "log": None}]


def test_a_refresh_replaces_segments_and_a_merge_joins_them(ann, shop):
    refresh = ann.await_job(shop.build().submit(kind="refresh", start=FEBRUARY, end=MARCH)["id"])
    assert [it["job"] == refresh["id"] for it in ann.get(f"{shop.cube}/segments")] == [False, True, False]
    ann.await_job(shop.submit(kind="merge", start=JANUARY, end=MARCH)["id"])
    assert shop.ranges() == [(JANUARY, MARCH), MONTHS[2]]
    assert [it["kind"] for it in ann.get("jobs", cube=shop.name)] == ["merge", "refresh", "build"]


def test_a_job_is_paused_resumed_and_canceled(ann, shop):
    job = shop.block()
    assert ann.put(f"jobs/{job}", action="pause")["state"] == "paused"
    assert [it["id"] for it in ann.get("jobs", database=shop.name, state="PAUSED")] == [job]
    assert ann.get("jobs", database=shop.name, state="running") == []
    ann.put(f"jobs/{job}", action="resume")
    ann.await_job(job, "running")
    assert ann.put(f"jobs/{job}", action="cancel")["state"] == "canceled"
    assert "canceled" in ann.refused(409, "PUT", f"jobs/{job}", {"action": "resume"})


def test_a_job_that_makes_no_sense_is_not_submitted(ann, shop):
    for body in [
        {"start": JANUARY},
        {"start": MARCH, "end": JANUARY},
        {"start": JANUARY + 1, "end": MARCH},
        {"start": 0, "end": 2**63 - 1},
        {"kind": "vacuum"},
    ]:
        ann.refused(400, "POST", f"{shop.cube}/jobs", body)
    assert ann.get("jobs", database=shop.name) == []
