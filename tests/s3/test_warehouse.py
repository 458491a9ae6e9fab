"""A warehouse on S3 does what one in a folder does."""

import hashlib
import os
import signal

from harness.s3 import Fault
from s3.objects import SHORT_GRACE, cuboids, parquet, table, vacuum_until
from upkeep.site import BY_CITY, CITIES, SALES, wait_until


def test_a_cube_is_built_grown_merged_and_cleaned_up(start, store, warehouse, tmp_path):
    site = start(SHORT_GRACE)
    site.run(*SALES, "BUILD CUBE c")
    assert site.routed(BY_CITY) == ("cube", CITIES)
    site.run("INSERT INTO sales VALUES (2, 'cy', 16, '2024-03-01')")
    grown = [("Oslo", 5, 2), ("Rome", 26, 2)]
    assert site.routed(BY_CITY) == ("hybrid", grown)
    site.run("BUILD CUBE c")
    unmerged = cuboids(store.list(warehouse))
    site.run("MERGE CUBE c", "OPTIMIZE TABLE sales")
    vacuum_until(site, lambda: not unmerged & cuboids(store.list(warehouse)))
    assert unmerged and not (tmp_path / "home/warehouse").exists()

    uncached = start(home="other")
    assert (uncached.statuses(), uncached.routed(BY_CITY)) == (["ready"], ("cube", grown))
    assert uncached.run("SET cube.routing = off", BY_CITY) == grown
    site.run("DROP TABLE sales CASCADE", "DROP TABLE stores")
    vacuum_until(site, lambda: not store.list(f"{warehouse}/tables") | store.list(f"{warehouse}/cubes"))


def test_nothing_is_removed_within_the_grace(shop, store, warehouse):
    shop.run("DROP TABLE sales CASCADE")
    before = cuboids(store.list(warehouse))
    assert shop.run("VACUUM") == [(0, 0)]
    assert before and cuboids(store.list(warehouse)) == before


def test_it_is_copied_to_a_folder_and_back(start, shop, store, bucket, warehouse, tmp_path):
    shop.stop()
    store.download(warehouse, tmp_path / "folder")
    with start(f"warehouse={tmp_path}/folder", home="local") as local:
        assert local.routed(BY_CITY) == ("cube", CITIES)
        local.run("INSERT INTO sales VALUES (1, 'bob', 16, '2024-04-01')", "BUILD CUBE c")
    store.upload(tmp_path / "folder", f"{bucket}/copy")
    copy = start(f"warehouse={bucket}/copy", home="copy")
    assert copy.routed(BY_CITY) == ("cube", [("Oslo", 21, 2), ("Rome", 10, 1)])


def test_backups_and_exports_are_local_folders(start, shop, bucket, tmp_path):
    for statement in ("BACKUP TO", "EXPORT CUBE c TO", "IMPORT CUBE FROM"):
        assert "needs a local folder" in shop.error(f"{statement} '{bucket}/copy'")
    shop.run(f"BACKUP TO '{tmp_path}/backup'", f"EXPORT CUBE c TO '{tmp_path}/export'")
    assert start(f"warehouse={tmp_path}/backup", home="restored").routed(BY_CITY) == ("cube", CITIES)
    other = start(f"warehouse={bucket}/other", home="other")
    other.run(f"IMPORT CUBE FROM '{tmp_path}/export'")
    assert other.routed(BY_CITY) == ("cube", CITIES)


def test_the_job_of_a_killed_engine_is_taken_over(start, proxy):
    site = start("job.engine.enabled=true")
    site.run(*SALES)
    builder = site.gateway.engine_pid("builder")
    with proxy.failing(Fault.STALL, lambda it: "/cuboid-" in it.target, times=1) as held:
        ((job,),) = site.gateway.run("BUILD CUBE c ASYNC", user="builder")[0].rows
        wait_until(lambda: held)
        os.kill(builder, signal.SIGKILL)
        ended = site.await_job(job)
    assert (ended["attempts"], ended["engine"]) == (2, site.job_engines()[0]["id"])
    assert site.routed(BY_CITY) == ("cube", CITIES)


def test_a_large_file_is_uploaded_in_parts(site, proxy, store, warehouse, tmp_path):
    # Random bytes, so that they stay large.
    values = [os.urandom(1 << 20) for _ in range(18)]
    (tmp_path / "large.parquet").write_bytes(parquet(n=range(18), value=values))
    site.run(table(f"{tmp_path}/large.parquet", "PARQUET"))
    with proxy.failing(Fault.ERROR_500_AFTERWARDS, lambda it: "partNumber=2" in it.target, times=1) as again:
        site.run("CREATE TABLE copied AS SELECT * FROM t")
    assert again and max(store.list(f"{warehouse}/tables").values()) > 16 << 20
    digests = [hashlib.md5(value).hexdigest() for value in values]
    assert site.column("SELECT md5(value) FROM copied ORDER BY n") == digests
