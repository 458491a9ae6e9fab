"""Stored files that are lost or altered give the right rows or an error, and nothing more is lost for it."""

import os
import random
import shutil
from collections import Counter

import duckdb
import pytest

from routing.session import Session
from upkeep.site import BY_CITY, CITIES, SALES, TOTAL, wait_until

STORAGE = 1030
NO_CHORES = "job.engine.enabled=false"


def flip(file, place=None, bit=0):
    content = bytearray(file.read_bytes())
    content[len(content) // 3 if place is None else place] ^= 1 << bit
    file.write_bytes(content)


def refusal(start, *settings, **options):
    with pytest.raises(Exception, match="catalog|warehouse") as raised:
        start(*settings, **options).run(TOTAL)
    return str(raised.value)


def stopped(start, *statements, settings=(), home="home"):
    site = start(NO_CHORES, *settings, home=home)
    site.run(*statements)
    site.stop()
    return site.warehouse


def test_files_with_checksums_are_plain_parquet(shop):
    assert duckdb.sql(
        f"SELECT SUM(q) FROM read_parquet('{shop.warehouse}/tables/*/*', union_by_name = true)"
    ).fetchall() == [(15,)]


@pytest.mark.parametrize("pattern", ["cuboid-*.parquet", "manifest-*.json"])
@pytest.mark.parametrize("spoil", [flip, lambda file: file.write_bytes(bytes(file.stat().st_size))])
def test_a_damaged_segment_is_passed_over_and_built_again(start, tmp_path, pattern, spoil):
    warehouse = stopped(start, *SALES[:-1], f"{SALES[-1]} CUBOIDS (BASE)", "BUILD CUBE c")
    spoil(min(warehouse.glob(f"cubes/*/{pattern}")))
    site = start(NO_CHORES)
    assert site.run(BY_CITY) == CITIES
    assert site.routed(BY_CITY) == ("hybrid", CITIES)
    with Session(site.gateway, "auto", user="other") as other:
        assert sorted(other.run("SELECT status FROM system.segments")) == [
            ("damaged",),
            ("ready",),
            ("ready",),
        ]
    ((found, _, _, remedy),) = site.run("CHECK WAREHOUSE")
    assert found == "cube default.c"
    site.run("VACUUM", f"BACKUP TO '{tmp_path}/backup'", remedy)
    assert site.routed(BY_CITY) == ("cube", CITIES)
    assert site.run("CHECK WAREHOUSE") == []
    restored = start(f"warehouse={tmp_path}/backup", home="restored")
    assert (restored.routed(BY_CITY), restored.run("CHECK WAREHOUSE")) == (("hybrid", CITIES), [])


def test_a_damaged_table_file_is_named_and_not_backed_up(start, tmp_path):
    file = max(stopped(start, *SALES).glob("tables/*/rows-2.parquet"))
    flip(file)
    site = start(NO_CHORES)
    for statement in (TOTAL, "BUILD CUBE c", f"BACKUP TO '{tmp_path}/backup'"):
        assert f"{file} is damaged" in site.error(statement)
    assert not (tmp_path / "backup").exists()
    assert [it[:3] for it in site.run("CHECK WAREHOUSE")] == [
        ("table default.sales", str(file), "a checksum is wrong")
    ]
    flip(file)
    assert (site.run("CHECK WAREHOUSE"), site.value(TOTAL)) == ([], 15)


def swap(first, second):
    contents = first.read_bytes(), second.read_bytes()
    second.write_bytes(contents[0])
    first.write_bytes(contents[1])


def test_no_table_file_passes_for_another_of_its_size(start):
    warehouse = stopped(start, "CREATE TABLE sales AS SELECT 1 AS q", "CREATE TABLE other AS SELECT 7 AS q")
    first, second = warehouse.glob("tables/*/rows-0.parquet")
    assert first.stat().st_size == second.stat().st_size
    swap(first, second)
    site = start(NO_CHORES)
    assert "rows-0.parquet is damaged" in site.error(TOTAL)
    assert {it[1] for it in site.run("CHECK WAREHOUSE")} == {str(first), str(second)}


def test_no_manifest_passes_for_another(start):
    first, second, _ = stopped(start, *SALES, "BUILD CUBE c").glob("cubes/*/manifest-*.json")
    shutil.copy(first, second)
    site = start(NO_CHORES)
    assert site.routed(BY_CITY) == ("hybrid", CITIES)
    assert [it[1] for it in site.run("CHECK WAREHOUSE")] == [str(second)]


WIDE = [
    "CREATE TABLE stores AS SELECT value AS id, concat('city', value % 7) AS city FROM range(1, 40)",
    "CREATE TABLE sales AS SELECT value AS n, value * 7 % 41 AS store, value % 997 AS item,"
    " concat('buyer', value * 13 % 500) AS buyer, value * 31 % 1000 AS q FROM range(25000)",
    "CREATE CUBE c FROM sales LEFT JOIN stores ON store = id DIMENSIONS (store, item)"
    " MEASURES (SUM(q), COUNT(DISTINCT buyer)) CUBOIDS ((store, item))",
    "BUILD CUBE c",
    "INSERT INTO sales VALUES (0, 1, 5, 'buyer7', 3)",
]
PROBES = [
    "SELECT city, SUM(q), COUNT(DISTINCT buyer), COUNT(*)"
    " FROM sales LEFT JOIN stores ON store = id GROUP BY 1 ORDER BY 1",
    "SELECT store, SUM(q) FROM sales WHERE item = 5 GROUP BY 1 ORDER BY 1",
    "SELECT SUM(n * store + item * q), SUM(length(buyer) * n), MAX(buyer) FROM sales",
]


def flip_bits(start, count):
    """Each flip meets a new engine. Counts errors and right answers by kind of file."""
    site = start(NO_CHORES, "engine.share.level=CONNECTION")
    site.run(*WIDE)
    right = [site.run(it) for it in PROBES]
    kinds = {}
    for file in sorted(
        it for area in ("catalog", "tables", "cubes") for it in (site.warehouse / area).rglob("*.*")
    ):
        kind = (
            file.parts[len(site.warehouse.parts)]
            + " "
            + file.name.split("-")[0].strip("0123456789")
            + file.suffix
        )
        kinds.setdefault(kind, []).append(file)
    dice, outcomes = random.Random(1), Counter()
    for number in range(count):
        kind = sorted(kinds)[number % len(kinds)]
        file = dice.choice(kinds[kind])
        place, bit = dice.randrange(file.stat().st_size), dice.randrange(8)
        flip(file, place, bit)
        try:
            session = Session(site.gateway, "auto")
        except Exception as error:
            assert file.name in str(error), (file, place)
            outcomes[kind, "error"] += 1
        else:
            with session:
                for query, rows in zip(PROBES, right, strict=True):
                    outcome = session.attempt(query)
                    if outcome.error_number:
                        assert kind.startswith("tables") and outcome.error_number == STORAGE, (
                            file,
                            outcome.error,
                        )
                        assert file.name in outcome.error
                    else:
                        assert outcome.rows == rows, (file, place, query)
                    outcomes[kind, "error" if outcome.error_number else "right"] += 1
        flip(file, place, bit)
        shutil.rmtree(site.warehouse / "damaged", ignore_errors=True)
    return outcomes


def test_no_flipped_bit_gives_a_wrong_row(start):
    outcomes = flip_bits(start, int(os.environ.get("BIT_FLIPS", "40")))
    print(sorted(outcomes.items()))
    assert outcomes["tables rows.parquet", "error"] and outcomes["cubes cuboid.index", "right"]


@pytest.mark.parametrize("lost", [["catalog"], ["catalog", "committed"]])
def test_a_warehouse_without_its_catalog_is_refused(start, tmp_path, lost):
    warehouse = stopped(start, "CREATE TABLE sales AS SELECT 15 AS q")
    for folder in lost:
        (warehouse / folder).rename(tmp_path / folder)
    assert "00001.json is missing" in refusal(start)
    (tmp_path / "catalog").rename(warehouse / "catalog")
    assert start().value(TOTAL) == 15


def test_a_lost_last_commit_is_noticed_also_by_an_engine_that_had_not_read_it(start):
    site = start(NO_CHORES)
    site.run(*SALES)
    with Session(site.gateway, "auto", user="other") as other:
        other.run("INSERT INTO sales VALUES (1, 'cem', 16, '2024-04-01')")
    last = max(site.warehouse.glob("catalog/*.json"))
    last.unlink()
    assert f"{last} is missing" in site.error(TOTAL)
    site.stop()
    assert f"{last} is missing" in refusal(start)
    shutil.rmtree(site.warehouse / "committed")
    assert start().value(TOTAL) == 15


def test_the_catalog_of_another_warehouse_is_refused(start):
    own = stopped(start, "CREATE TABLE sales AS SELECT 15 AS q")
    foreign = stopped(start, "CREATE TABLE a (n INT)", "CREATE TABLE b (n INT)", home="foreign")
    shutil.copytree(foreign / "catalog", own / "catalog", dirs_exist_ok=True)
    assert "is not the commit that was made here" in refusal(start)


GROWING = ["CREATE TABLE sales (q INT)", *(f"INSERT OVERWRITE sales VALUES ({n})" for n in range(3))]


def test_commits_out_of_order_are_refused(start):
    swap(*sorted(stopped(start, *GROWING).glob("catalog/*.json"))[1:3])
    assert "00002.json is damaged: it was written as" in refusal(start)


def test_one_commit_of_another_warehouse_is_refused(start):
    own, foreign = stopped(start, *GROWING), stopped(start, *GROWING, home="foreign")
    shutil.copy(sorted(foreign.glob("catalog/*.json"))[2], own / "catalog")
    assert "00003.json does not follow from the commit before it" in refusal(start)


def test_nothing_is_cleaned_up_by_the_catalog_of_another_warehouse(start):
    own, foreign = stopped(start, *GROWING[:2]), stopped(start, *GROWING, home="foreign")
    shutil.copytree(foreign / "catalog", own / "catalog", dirs_exist_ok=True)
    shutil.rmtree(own / "committed")
    site = start(NO_CHORES)
    assert "nothing is cleaned up" in site.error("VACUUM")
    assert site.run("CHECK WAREHOUSE")[0][:2] == ("the warehouse", str(own / "catalog"))


def test_commits_stand_in_for_a_damaged_checkpoint(start):
    inserts = (f"INSERT INTO sales VALUES ({n})" for n in range(101))
    (checkpoint,) = stopped(start, "CREATE TABLE sales (q INT)", *inserts).glob("catalog/*.checkpoint.json")
    flip(checkpoint)
    site = start(NO_CHORES, "cleanup.grace=PT1S")
    assert site.value(TOTAL) == 5050
    assert [it[1] for it in site.run("CHECK WAREHOUSE")] == [str(checkpoint)]
    before = set(site.warehouse.glob("tables/*"))
    site.run("INSERT OVERWRITE sales VALUES (1)", "CREATE TABLE t (n INT)")
    wait_until(lambda: site.run("VACUUM") and not before & set(site.warehouse.glob("tables/*")))
    site.stop()
    assert start().value(TOTAL) == 1


def test_a_volume_that_is_not_mounted_gets_no_new_warehouse(start, tmp_path):
    setting = f"warehouse={tmp_path}/volume/warehouse"
    assert "Mount its volume" in refusal(start, setting)
    (tmp_path / "volume").mkdir()
    stopped(start, *SALES, settings=[setting])
    (tmp_path / "volume/warehouse").rename(tmp_path / "elsewhere")
    assert "is gone" in refusal(start, setting)
    assert not any((tmp_path / "volume").iterdir())
