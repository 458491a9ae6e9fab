"""The Star Schema Benchmark's queries against DuckDB's rows."""

from harness import ssb


def test_cube_and_source_give_duckdbs_rows(gateway, tmp_path):
    # Large enough for every query to find rows.
    data = ssb.generate(tmp_path, 0.2)
    duckdb = ssb.open_in_duckdb(data)
    expected = [duckdb.execute(query).fetchall() for query in ssb.QUERIES.values()]
    assert len(expected) == 13 and all(rows and None not in rows[0] for rows in expected)

    ssb.create_in_cubegate(gateway, data)
    gateway.run("BUILD CUBE sales")
    for routing in ["require", "off"]:
        _, *answers = gateway.run(f"SET cube.routing = {routing}", *ssb.QUERIES.values())
        assert [answer.rows for answer in answers] == expected, routing

    counts = """
        SELECT (SELECT COUNT(*) FROM customer), (SELECT COUNT(*) FROM supplier), (SELECT COUNT(*) FROM part),
            (SELECT COUNT(*) FROM dates), (SELECT COUNT(DISTINCT c_city) FROM customer),
            (SELECT COUNT(DISTINCT p_brand1) FROM part), (SELECT round(COUNT(*), -4) FROM lineorder)
    """
    assert duckdb.execute(counts).fetchall() == [(6000, 400, 40000, 2556, 250, 1000, 1200000)]
