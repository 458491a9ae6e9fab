"""BACKUP, EXPORT and IMPORT."""

import shutil
from concurrent.futures import ThreadPoolExecutor
from threading import Event

import pytest

from routing.session import Session
from upkeep.site import BY_CITY, CITIES, SALES, TOTAL, contents, wait_until


@pytest.fixture
def export(shop, tmp_path):
    shop.run("CREATE TABLE unrelated (n INT)", f"EXPORT CUBE c TO '{tmp_path}/export'")
    return tmp_path / "export"


@pytest.fixture
def other(start):
    return start(home="other")


def test_a_backup_taken_during_writes_restores_one_commit(start, shop, tmp_path):
    enough, written = Event(), []

    def write():
        with Session(shop.gateway, "auto") as writer:
            while not enough.is_set():
                number = len(written) + 1
                writer.run(
                    f"INSERT INTO stores VALUES ({number + 2}, 'New')",
                    f"INSERT INTO sales VALUES ({number + 2}, 'u{number}', 16, '2024-04-01'),"
                    f" ({number + 2}, 'u{number}', -16, '2024-05-01')",
                )
                written.append(number)
                writer.run("BUILD CUBE c", "OPTIMIZE TABLE sales")

    spans = []
    with ThreadPoolExecutor() as pool:
        writing = pool.submit(write)
        try:
            for number in range(3):
                wait_until(lambda: len(written) > (spans[-1][1] if spans else 0) or writing.done())
                least = len(written)
                shop.run(f"BACKUP TO '{tmp_path}/backups/{number}'")
                spans.append((least, len(written) + 1))
        finally:
            enough.set()
        writing.result()
    shop.stop()
    shutil.rmtree(shop.warehouse)
    assert sorted(it.name for it in (tmp_path / "backups").iterdir()) == ["0", "1", "2"]

    for number, (least, most) in enumerate(spans):
        with start(
            f"warehouse={shutil.copytree(tmp_path / f'backups/{number}', tmp_path / f'{number}')}"
        ) as site:
            count = site.value("SELECT COUNT(q) FROM sales WHERE q = 16")
            assert least <= count <= most
            assert site.value("SELECT COUNT(*) - 2 FROM stores") in (count, count + 1)
            assert (set(site.statuses()), site.run("SHOW JOBS")) == ({"ready"}, [])
            expected = [("New", 0, count), *CITIES]
            assert site.run(BY_CITY) == expected
            site.run("BUILD CUBE c")
            assert site.routed(BY_CITY) == ("cube", expected)


@pytest.mark.parametrize("statement", ["BACKUP", "EXPORT CUBE c"])
def test_a_copy_is_whole_and_new_or_not_there(shop, tmp_path, statement):
    copies = tmp_path / "copies"
    (copies / "taken").mkdir(parents=True)
    assert "exists already" in shop.error(f"{statement} TO '{copies}/taken'")
    assert "inside the warehouse" in shop.error(f"{statement} TO '{shop.warehouse}/copy'")
    assert "absolute" in shop.error(f"{statement} TO 'relative'")
    lost = next(shop.warehouse.glob("tables/*/*"))
    lost.unlink()
    assert str(lost) in shop.error(f"{statement} TO '{copies}/new'")
    assert list(copies.rglob("*")) == [copies / "taken"]


def test_an_imported_cube_answers_and_goes_on_growing(shop, export, other):
    shop.stop()
    shutil.rmtree(shop.warehouse)
    before = contents(export)
    other.run(f"IMPORT CUBE FROM '{export}'")
    assert "already exists" in other.error(f"IMPORT CUBE FROM '{export}'")
    assert contents(export) == before
    shutil.rmtree(export)
    assert other.routed(BY_CITY) == ("cube", CITIES)
    assert "not found" in other.error("SELECT * FROM unrelated")
    # The buyers must keep their numbers.
    other.run("INSERT INTO sales VALUES (2, 'bob', 16, '2024-04-01'), (2, 'cy', 32, '2024-04-01')")
    grown = [("Oslo", 5, 2), ("Rome", 58, 2)]
    assert other.routed(BY_CITY) == ("hybrid", grown)
    other.run("BUILD CUBE c", "MERGE CUBE c")
    assert other.routed(BY_CITY) == ("cube", grown)
    assert other.run("SET cube.routing = off", BY_CITY) == grown


def test_a_cube_without_rows_is_imported_whole(site, other, tmp_path):
    site.run("CREATE TABLE t (a INT)", "CREATE CUBE c FROM t DIMENSIONS (a)", "BUILD CUBE c")
    site.run(f"EXPORT CUBE c TO '{tmp_path / 'empty'}'")
    other.run(f"IMPORT CUBE FROM '{tmp_path / 'empty'}'")
    assert other.run("CHECK WAREHOUSE") == []


def test_an_import_uses_the_tables_that_exist(export, other):
    other.run("CREATE TABLE sales (store INT, q STRING)")
    assert "other columns" in other.error(f"IMPORT CUBE FROM '{export}'")
    assert (other.run("SHOW CUBES"), len(other.run("SHOW TABLES"))) == ([], 1)
    other.run("DROP TABLE sales", SALES[2], "INSERT INTO sales VALUES (1, 'di', 64, '2024-01-01')")
    other.run(f"IMPORT CUBE FROM '{export}'")
    assert other.statuses() == ["stale"] * 3
    assert other.run(BY_CITY) == [("Oslo", 64, 1)]


def test_an_import_sees_that_a_lookup_has_other_rows_here(export, other):
    other.run(SALES[0], "INSERT INTO stores VALUES (1, 'Bern')", f"IMPORT CUBE FROM '{export}'")
    assert other.statuses() == ["stale"] * 3
    assert other.run(BY_CITY) == [("Bern", 5, 2)]


def test_external_facts_and_a_view_in_another_database_are_moved(site, other, tmp_path):
    files = [tmp_path / f"lake/day=2024-0{month}-01/part.csv" for month in (1, 2)]
    for month, file in enumerate(files, 1):
        file.parent.mkdir(parents=True)
        file.write_text(f"store,q\n1,{month}\n")
    site.run(
        *SALES[:2],
        f"CREATE EXTERNAL TABLE sales STORED AS CSV LOCATION '{tmp_path}/lake'",
        "CREATE DATABASE shared",
        "CREATE VIEW shared.places AS SELECT id, upper(city) AS place FROM default.stores",
        "CREATE CUBE c FROM sales JOIN shared.places ON store = id DIMENSIONS (place) MEASURES (SUM(q))"
        " PARTITION BY day OPTIONS (merge = 'YEAR')",
        "BUILD CUBE c",
        f"EXPORT CUBE c TO '{tmp_path}/export'",
    )
    other.run(f"IMPORT CUBE FROM '{tmp_path}/export'")
    by_place = "SELECT place, SUM(q) FROM sales JOIN shared.places ON store = id GROUP BY place"
    assert other.routed(by_place) == ("cube", [("OSLO", 3)])
    assert other.run("SHOW CREATE CUBE c") == site.run("SHOW CREATE CUBE c")
    files[1].write_text("store,q\n1,4\n")
    assert other.statuses() == ["ready", "stale"]
    assert other.routed(by_place) == ("hybrid", [("OSLO", 5)])


def test_a_damaged_export_is_refused_and_leaves_nothing(export, other, tmp_path):
    assert "not a folder that EXPORT CUBE has written" in other.error(f"IMPORT CUBE FROM '{tmp_path}/none'")
    for pattern in ("cubes/*/cuboid-*", "cubes/*/manifest*", "tables/*/*", "catalog/*.json"):
        file = next(export.glob(pattern))
        whole = file.read_bytes()
        for damage in (whole[:-9], None):
            file.write_bytes(damage) if damage else file.unlink()
            assert file.name in other.error(f"IMPORT CUBE FROM '{export}'")
            assert other.run("SHOW TABLES") == other.run("SHOW CUBES") == []
            assert not list(other.warehouse.rglob("*.parquet"))
        file.write_bytes(whole)
    other.run(f"IMPORT CUBE FROM '{export}'")
    assert other.routed(TOTAL) == ("cube", [(15,)])
