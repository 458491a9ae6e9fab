"""Caches, table indexes and the history give nobody more than a fresh query would."""

from rights.tenants import FORBIDDEN
from rights.test_row_filters import PROBES, with_only_the_west

TOTAL = "SELECT SUM(q) FROM sales WHERE store > 0"


def test_a_kept_result_or_plan_follows_the_rights_of_now(filtered):
    ann, bob = filtered.ann, filtered.bob
    for _ in range(3):
        assert (ann.column(TOTAL), bob.column(TOTAL)) == ([780], [3])
    ann.run("CREATE OR REPLACE ROW FILTER own ON sales TO GROUP west USING (store = 2)")
    assert bob.column(TOTAL) == [2]
    ann.run("GRANT SELECT ON TABLE sales TO USER eve", "DROP ROW FILTER own ON sales")
    assert [filtered.eve.run("USE shop", TOTAL) for _ in range(3)] == [[(780,)]] * 3
    ann.run("REVOKE SELECT ON TABLE sales FROM USER eve")
    filtered.eve.refused(TOTAL, "not found")


def test_a_table_index_shows_no_hidden_row(filtered):
    with_only_the_west(filtered)
    filtered.ann.run("ALTER CUBE totals ADD TABLE INDEX (code, q, store, area, margin)", "BUILD CUBE totals")
    query = "SELECT * FROM (SELECT code, q FROM sales) WHERE q > 0 ORDER BY 1"
    assert filtered.bob.routed(query) == ("cube", [("1", 1), ("2", 2)])
    for query in PROBES:
        assert (query, filtered.bob.run(query)) == (query, filtered.eve.run(query))


def test_the_history_and_its_advice_are_ones_own(filtered):
    ann, bob = filtered.ann, filtered.bob
    for tenant in (ann, bob):
        tenant.run(TOTAL, "SELECT VAR_POP(q) FROM sales")
    assert bob.run("SELECT * FROM system.workload") == bob.run("RECOMMEND CUBES") == []
    assert ann.column("SELECT user_name FROM system.workload WHERE cube_name IS NULL") == ["ann"]
    assert len(ann.run("RECOMMEND CUBES")) == len(filtered.root.run("RECOMMEND CUBES")) == 1
    ann.run("GRANT SELECT, BUILD ON CUBE totals TO USER bob")
    bob.refused("OPTIMIZE CUBE totals", number=FORBIDDEN)
