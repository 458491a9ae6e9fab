"""kylinpy, as it comes from PyPI."""

from datetime import date, datetime

import kylinpy
import pytest
from kylinpy.client import UnauthorizedError
from kylinpy.exceptions import KylinQueryError
from kylinpy.kylindb import Connection

from clients.conftest import EVERY_TYPE_AND_NULLS
from rest.shops import APRIL, JANUARY, MARCH
from rights.tenants import PASSWORD
from upkeep.site import BY_CITY, wait_until


@pytest.fixture
def login(gateway, shop):
    place = {"host": gateway.host, "port": gateway.http_port, "project": shop.name}
    return {**place, "username": "ann", "password": PASSWORD}


@pytest.fixture
def kylin(login):
    return kylinpy.Kylin(**login)


def finish(kylin, started):
    job = kylin.get_job(started["uuid"])
    wait_until(lambda: job.status not in ("PENDING", "RUNNING"))
    assert job.status == "FINISHED"


def test_it_logs_in(kylin, login):
    assert kylin.service.get_authentication() == {"username": "ann", "authorities": [{"authority": "staff"}]}
    with pytest.raises(UnauthorizedError):
        kylinpy.Kylin(**{**login, "username": "stranger"}).projects()


@pytest.mark.parametrize("is_pushdown", [False, True])
def test_it_lists_projects_tables_and_columns(login, shop, is_pushdown):
    kylin = kylinpy.Kylin(**login, is_pushdown=is_pushdown)
    assert shop.name in [it["name"] for it in kylin.projects()]
    assert kylin.get_all_schemas() == [shop.name]
    assert kylin.get_all_tables() == ["sales", "stores"]
    columns = [(it.name, it.datatype.upper()) for it in kylin.get_table_source("sales", shop.name).columns]
    assert columns == [("store", "INTEGER"), ("buyer", "VARCHAR"), ("q", "INTEGER"), ("day", "DATE")]


def test_it_queries_and_learns_which_cube_answered(kylin, shop):
    shop.build()
    result = kylin.query(BY_CITY)
    assert result["results"] == [["Oslo", "5", "2"], ["Rome", "10", "1"]]
    assert (result["cube"], result["pushDown"]) == (f"CUBE[name={shop.name}]", False)
    assert kylin.query("SELECT * FROM sales")["pushDown"] is True
    with pytest.raises(KylinQueryError, match="nothing"):
        kylin.query("SELECT * FROM nothing")


def test_its_cursor_reads_every_type(login):
    cursor = Connection.connect(**login).cursor()
    cursor.execute(EVERY_TYPE_AND_NULLS)
    full, empty = cursor.fetchall()
    assert [it[0] for it in cursor.description] == list("abcdefghijklmnopq")
    assert full[:9] == (True, -128, -32768, 7, 2**63 - 1, 0.1, 1e-300, -0.05, "it's 倉庫")
    assert full[10:13] == (date(2024, 2, 29), datetime(2024, 2, 29, 1, 2, 3), "[1,null]")
    assert empty == (None,) * 17


def test_it_reads_a_cube_s_model(kylin, shop):
    assert kylin.list_datasources() == [shop.name]
    cube = kylin.get_datasource(shop.name)
    assert cube.fact_table.fullname == f"{shop.name}.sales"
    dimensions = {it.name: it.datatype for it in cube.dimensions}
    assert dimensions == {"sales.day": "DATE", "sales.store": "INTEGER", "stores.city": "VARCHAR"}
    kinds = {it.name: it.measure_type for it in cube.measures}
    assert kinds == {"_COUNT_": "COUNT", "total": "SUM", "buyers": "COUNT_DISTINCT"}
    measures = ", ".join(it.expression for it in cube.measures)
    assert kylin.query(f"SELECT {measures} FROM {cube.from_clause} WHERE city = 'Oslo'")["results"] == [
        ["2", "5", "2"]
    ]


def test_it_builds_refreshes_and_merges(kylin, shop):
    cube, months = kylin.get_datasource(shop.name), (datetime(2024, 1, 1), datetime(2024, 3, 1))
    finish(kylin, cube.build(*months))
    built = cube.list_segment()
    assert [(it["name"], it["status"], it["input_records"]) for it in built] == [
        ("20240101000000_20240201000000", "READY", 2),
        ("20240201000000_20240301000000", "READY", 1),
    ]
    finish(kylin, cube.refresh(*months))
    assert not {it["uuid"] for it in built} & {it["uuid"] for it in cube.list_segment()}
    finish(kylin, cube.merge(*months))
    finish(kylin, cube.fullbuild())
    ranges = [(it["date_range_start"], it["date_range_end"]) for it in cube.list_segment()]
    assert ranges == [(JANUARY, MARCH), (MARCH, APRIL)]
    jobs = [it.get_desc() for it in kylin.list_job() if it.get_desc()["project_name"] == shop.name]
    assert [it["type"] for it in jobs] == ["BUILD", "MERGE", "REFRESH", "BUILD"]


def test_it_disables_enables_purges_and_drops(kylin, shop):
    cube = kylin.get_datasource(shop.build().name)
    assert [cube.disable()["status"], cube.enable()["status"]] == ["DISABLED", "READY"]
    assert cube.purge()["segments"] == []
    cube.drop()
    assert kylin.list_datasources() == []


def test_it_pauses_resumes_and_cancels_jobs(kylin, shop):
    job = kylin.get_job(shop.block())
    assert job.pause()["job_status"] == "STOPPED"
    job.resume()
    wait_until(lambda: job.status == "RUNNING")
    assert job.cancel()["job_status"] == "DISCARDED"
