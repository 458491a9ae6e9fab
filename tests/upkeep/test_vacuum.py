import time
from concurrent.futures import ThreadPoolExecutor
from glob import glob

from routing.session import Session
from upkeep.site import BY_CITY, CITIES, ENDLESS, SALES, contents, wait_until

SHORT_GRACE = "cleanup.grace=1s"


def data_files(site):
    # Unlike Path.glob, this bears folders that vanish meanwhile.
    names = [name for area in ("tables", "cubes") for name in glob(f"{area}/*/*", root_dir=site.warehouse)]
    return {site.warehouse / name for name in names}


def vacuum_until(site, holds):
    """Gives the sums of the files and bytes that VACUUM reports."""
    removed = []
    wait_until(lambda: removed.extend(site.run("VACUUM")) or holds())
    return tuple(map(sum, zip(*removed, strict=True)))


def test_nothing_is_removed_within_the_grace(shop):
    shop.run("REFRESH CUBE c", "DROP TABLE sales CASCADE")
    before = data_files(shop)
    assert shop.run("VACUUM") == [(0, 0)]
    assert data_files(shop) == before


def test_only_what_is_not_needed_is_removed(start):
    site = start(SHORT_GRACE)
    site.run(*SALES, "BUILD CUBE c")
    first = set(site.warehouse.glob("cubes/*/cuboid-*"))
    site.run("MERGE CUBE c")
    sizes = {file: file.stat().st_size for file in data_files(site)}
    reported = vacuum_until(site, lambda: not first & data_files(site))
    gone = sizes.keys() - data_files(site)
    assert first and reported == (len(gone), sum(sizes[file] for file in gone))
    # A new engine has nothing in its caches.
    site.stop()
    site = start(SHORT_GRACE)
    assert site.routed(BY_CITY) == ("cube", CITIES)
    assert site.run("SET cube.routing = off", BY_CITY) == CITIES
    site.run("DROP TABLE sales CASCADE", "DROP TABLE stores")
    vacuum_until(site, lambda: not data_files(site))


def test_segments_outlive_the_files_that_optimize_has_packed(start):
    site = start(SHORT_GRACE)
    site.run(*SALES, "INSERT INTO sales SELECT * FROM sales", "BUILD CUBE c")
    small = {file for file in site.warehouse.glob("tables/*/*") if b"buyer" in file.read_bytes()}
    site.run("OPTIMIZE TABLE sales")
    vacuum_until(site, lambda: not small & data_files(site))
    doubled = [("Oslo", 10, 2), ("Rome", 20, 1)]
    assert (len(small), len(list(site.warehouse.glob("tables/*/*")))) == (6, 4)
    assert site.routed(BY_CITY) == ("cube", doubled)
    assert site.run("SET cube.routing = off", BY_CITY) == doubled


def test_a_running_statement_keeps_its_files(start):
    site = start(SHORT_GRACE)
    with Session(site.gateway, "off") as reader, ThreadPoolExecutor() as pool:
        ((connection,),) = reader.run("SELECT CONNECTION_ID()")
        site.run(*SALES)
        files, version = data_files(site), int(max(site.warehouse.glob("catalog/*.json")).stem)
        pool.submit(reader.attempt, f"SELECT city, q FROM sales, stores, ({ENDLESS}) AS e WHERE q > e.id")
        try:
            # No other statement has read this version.
            wait_until(lambda: any(site.warehouse.glob(f"pins/{version}-*")))
            site.run("TRUNCATE TABLE sales", "TRUNCATE TABLE stores")
            past_the_grace = time.monotonic() + 2.5
            vacuum_until(site, lambda: time.monotonic() > past_the_grace)
            assert data_files(site) == files
        finally:
            site.run(f"KILL QUERY {connection}")
    vacuum_until(site, lambda: not data_files(site))


def test_the_job_engine_removes_old_files_and_log_entries_but_no_external_file(start, tmp_path):
    (tmp_path / "lake").mkdir()
    (tmp_path / "lake/a.csv").write_text("q\n1\n")
    site, lake = start(), contents(tmp_path / "lake")
    site.run(f"CREATE EXTERNAL TABLE e STORED AS CSV LOCATION '{tmp_path}/lake'", "DROP TABLE e")
    site.run("CREATE TABLE t (n INT)", *(f"INSERT OVERWRITE t VALUES ({n})" for n in range(105)))
    site.stop()
    site = start(SHORT_GRACE, "cleanup.interval=1s")
    wait_until(lambda: len(data_files(site)) == 1 and len(list(site.warehouse.glob("catalog/*.json"))) < 20)
    site.stop()
    assert start().run("INSERT INTO t VALUES (1000)", "SELECT SUM(n) FROM t") == [(1104,)]
    assert contents(tmp_path / "lake") == lake
