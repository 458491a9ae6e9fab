"""The dictionary of an exact distinct count costs what its live values need."""

import duckdb
import pytest

from upkeep.site import wait_until

QUERY = "SELECT COUNT(DISTINCT who) FROM visits"
VALUES = {
    "STRING": "concat('visitor ', {})",
    "DECIMAL(30, 2)": "CAST(({} - 9000) * 1.25 AS DECIMAL(30, 2))",
    "ARRAY<BIGINT>": "array({}, 1)",
}


def create(site, kind):
    site.run(
        f"CREATE TABLE visits (who {kind}) PARTITIONED BY (day DATE)",
        "CREATE CUBE c FROM visits DIMENSIONS (day) MEASURES (COUNT(DISTINCT who)) PARTITION BY day",
    )


def visit(site, kind, day, first, end):
    who = VALUES[kind].format("value")
    site.run(f"INSERT INTO visits SELECT {who}, DATE '2024-01-01' + {day} FROM range({first}, {end})")


@pytest.mark.parametrize("kind", VALUES)
def test_values_go_with_their_last_segment_and_may_come_back(start, kind):
    site = start("job.engine.enabled=false", "cleanup.grace=PT1S")
    create(site, kind)
    for day in range(12):
        visit(site, kind, day, day * 3000, day * 3000 + 5000)
        if day >= 2:
            site.run(f"DELETE FROM visits WHERE day = DATE '2024-01-01' + {day - 2}")
        site.run("BUILD CUBE c")
        assert site.routed(QUERY) == ("cube", [(8000 if day else 5000,)])

    def is_small():
        site.run("VACUUM")
        files = f"read_parquet('{site.warehouse}/cubes/*/m*_ids-*.parquet')"
        return duckdb.sql(f"SELECT COUNT(*) <= 2 * 8000 + 3 * 3000 FROM {files}").fetchall() == [(True,)]

    wait_until(is_small)
    # The first hundred were dropped long ago, and the others are live.
    visit(site, kind, 12, 0, 100)
    visit(site, kind, 12, 30000, 30010)
    visit(site, kind, 12, 37990, 38000)
    assert site.routed(QUERY) == ("hybrid", [(8100,)])
    site.run("BUILD CUBE c")
    assert site.routed(QUERY) == ("cube", [(8100,)])


def test_a_few_unbuilt_rows_read_a_few_pages(start):
    site = start("job.engine.enabled=false")
    create(site, "STRING")
    visit(site, "STRING", 0, 100000, 300000)
    site.run("BUILD CUBE c")
    (file,) = site.warehouse.glob("cubes/*/m*_ids-*.parquet")
    content = bytearray(file.read_bytes())
    # Whoever read the middle of its values would find it damaged.
    content[len(content) // 4] ^= 1
    file.write_bytes(content)
    visit(site, "STRING", 1, 299999, 300002)
    assert site.routed(QUERY) == ("hybrid", [(200002,)])
    assert [it[1] for it in site.run("CHECK WAREHOUSE")] == [str(file)]
