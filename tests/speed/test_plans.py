"""What the optimizer chooses by its estimates, and that the rows stay DuckDB's."""

import re

import pytest

from harness.server import quote
from speed import mixed
from upkeep.site import Site


@pytest.fixture(scope="module")
def explained(tmp_path_factory):
    """Checks a query's rows, and gives the lines of its EXPLAIN ANALYZE."""
    folder = tmp_path_factory.mktemp("plans")
    with mixed.write(folder) as reference, Site(folder / "home") as site:
        mixed.create(site, folder)

        def explain(query):
            mixed.require_same(site, reference, query)
            return site.column(f"EXPLAIN ANALYZE {query}")

        yield explain


def rows_of(lines, step):
    """The actual and the estimated rows of each such step."""
    found = (re.search(r"output_rows=([\d.]+)( K)?.*estimated_rows=(\d+)", it) for it in lines if step in it)
    return [(float(it[1]) * (1000 if it[2] else 1), int(it[3])) for it in found if it]


@pytest.mark.parametrize(
    "condition", ["word LIKE 'w1%'", "year(moment) = 2024 AND few > 0", "many IS NOT NULL"]
)
def test_a_filters_estimate_is_near_its_rows(explained, condition):
    lines = explained(f"SELECT many, COUNT(*) FROM facts WHERE {condition} GROUP BY many ORDER BY many")
    for step in ("ParquetScan", "Aggregate: Final"):
        ((actual, estimated),) = rows_of(lines, step)
        assert actual / 2 < estimated < actual * 3, lines


def test_joins_in_a_poor_order_and_a_cycle_stay_small(explained):
    lines = explained(
        "SELECT COUNT(*), SUM(a.n), COUNT(d.n) FROM facts a JOIN facts b ON a.few = b.few"
        " LEFT JOIN others d ON d.n = a.n JOIN others c ON c.many = a.many AND c.n = b.n"
        " WHERE c.word = 'w3' AND NOT EXISTS (SELECT * FROM others e WHERE e.n = a.n + 1)"
    )
    assert max(actual for actual, _ in rows_of(lines, "Join:")) < 2000, lines


def test_a_joins_keys_filter_the_scan_below_a_grouping(explained):
    lines = explained(
        "SELECT COUNT(*) FROM others o WHERE word = 'w3'"
        " AND n > (SELECT MIN(n) FROM facts f WHERE f.many = o.many)"
    )
    assert rows_of(lines, "default.facts")[0][0] < 500, lines


def test_an_outer_join_below_an_inner_ones_key_becomes_inner(explained):
    lines = explained(
        "SELECT COUNT(*) FROM facts a LEFT JOIN others b ON a.n = b.n JOIN others c ON c.many = b.many"
    )
    assert sum("Join: Inner" in it for it in lines) == 2, lines


def test_what_is_used_twice_is_computed_once(explained):
    totals = "SELECT word, SUM(n) AS s FROM facts GROUP BY word"
    for query in (
        f"WITH t AS ({totals}) SELECT COUNT(*) FROM t a JOIN t b ON a.s < b.s",
        f"SELECT COUNT(*) FROM ({totals}) a WHERE s * 2 > (SELECT MAX(s) FROM ({totals}) b)",
    ):
        assert len(rows_of(explained(query), "default.facts")) == 1


def test_facts_are_grouped_before_a_join_that_only_names_them(explained):
    names = "(SELECT DISTINCT few, word FROM others) AS names"
    for kind in ("INNER", "LEFT"):
        lines = explained(
            f"SELECT names.word, SUM(price), COUNT(many) FROM {names} {kind} JOIN facts"
            " ON facts.few = names.few GROUP BY names.word ORDER BY 1"
        )
        assert rows_of(lines, "Join:")[0][0] <= 50, lines
    lines = explained(
        f"SELECT names.word, SUM(price) FROM {names} JOIN facts USING (few)"
        " GROUP BY ROLLUP (names.word) ORDER BY 1"
    )
    assert rows_of(lines, "Join:")[0][0] <= 50, lines


@pytest.mark.parametrize(
    "condition",
    ["year(moment) = 2024 AND n < 30000", "CAST(moment AS DATE) = DATE '2024-01-03'", "rising IN (0, 5000)"],
)
def test_row_groups_are_skipped_by_their_bounds(explained, condition):
    assert "ParquetScan: 2 of 5 blocks" in "".join(explained(f"SELECT SUM(n) FROM facts WHERE {condition}"))


def test_functions_of_dates_and_floats_skip_files(site):
    site.run("CREATE TABLE t (day DATE, x DOUBLE)")
    for year, x in ((2022, "1.5"), (2023, "CAST('NaN' AS DOUBLE)"), (2024, "-0.0e0")):
        site.run(f"INSERT INTO t VALUES ('{year}-05-01', {x}), ('{year}-06-01', {year - 2020})")
    for condition, count, blocks in (
        ("year(day) = 2023", 2, 1),
        ("x = 0", 1, 1),
        ("x < 1.7", 2, 2),
        ("x > 9", 1, 3),
    ):
        query = f"SELECT COUNT(*) FROM t WHERE {condition}"
        assert site.value(query) == count
        assert f"ParquetScan: {blocks} of 3 blocks" in "".join(site.column(f"EXPLAIN {query}")), condition


def test_other_partitions_files_are_not_opened(site):
    site.run(
        "CREATE TABLE t (n INT) PARTITIONED BY (day DATE)",
        "INSERT INTO t VALUES (1, '2023-12-31'), (2, '2024-01-01'), (4, NULL)",
    )
    folder = site.warehouse.parent.with_name("days")
    for day, file in zip(
        ("2023-12-31", "2024-01-01"), sorted(site.warehouse.glob("tables/*/*.parquet"))[1:], strict=True
    ):
        (folder / f"d={day}").mkdir(parents=True)
        (folder / f"d={day}/rows.parquet").write_bytes(file.read_bytes())
    site.run(f"CREATE EXTERNAL TABLE e STORED AS PARQUET LOCATION {quote(folder)}")
    (folder / "d=2023-12-31/rows.parquet").write_text("not Parquet")
    assert site.value("SELECT SUM(n) FROM e WHERE year(d) = 2024") == 2
    assert "d=2023-12-31" in site.error("SELECT SUM(n) FROM e")
    for condition, total in (("year(day) = 2024", 2), ("day IS NULL", 4)):
        query = f"SELECT SUM(n) FROM t WHERE {condition}"
        assert site.value(query) == total
        assert "in 1 files" in "".join(site.column(f"EXPLAIN {query}"))
