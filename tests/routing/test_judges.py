"""The comparisons must notice a wrong answer, or the other tests prove nothing."""

from decimal import Decimal

import pytest
from pymysql.constants import FIELD_TYPE

from routing import expected, facts
from routing.cuts import cuts
from routing.difference import difference
from routing.generate.scenario import draw_scenario
from routing.session import Outcome


def _column(*values: object, name: str = "v", kind: int = FIELD_TYPE.DOUBLE) -> Outcome:
    return Outcome([(name, kind)], [(it,) for it in values])


@pytest.mark.parametrize(
    ("on", "off"),
    [
        (_column(1, 1, 2), _column(1, 2, 2)),
        (_column(), _column(None)),
        (_column(0), _column(None)),
        (_column(1.0), _column(1.000001)),
        (_column(float("nan")), _column(1.0)),
        (_column(2**53), _column(2**53 + 1)),
        (_column(Decimal("1.0")), _column(Decimal("1.00"))),
        (_column(1), _column(1, kind=FIELD_TYPE.LONG)),
        (_column("[-1]", kind=FIELD_TYPE.JSON), _column("[1]", kind=FIELD_TYPE.JSON)),
        (_column(None, name="estimate0"), _column(1.0, name="estimate0")),
        (Outcome(error_number=1690), _column()),
        (Outcome(error_number=1690), Outcome(error_number=1064)),
        (Outcome(error_number=1815), Outcome(error_number=1815)),
    ],
)
def test_outcomes_differ(on: Outcome, off: Outcome) -> None:
    assert difference("SELECT v", on, off)


def test_a_query_that_overflows_and_divides_by_zero_may_report_either() -> None:
    assert not difference("SELECT v", Outcome(error_number=1690), Outcome(error_number=1365))


def test_order_counts_only_where_the_query_asks_for_it() -> None:
    on, off = _column(0.1 + 0.2, float("nan")), _column(float("nan"), 0.3)
    assert not difference("SELECT v FROM (SELECT f(v) ORDER BY v LIMIT 2)", on, off)
    assert difference("SELECT v FROM (SELECT v) ORDER BY v", on, off)


def test_only_floats_of_a_corpus_allow_for_rounding() -> None:
    third = [[Decimal("0.3333")]]
    assert not expected.difference(third, [[1 / 3]], ["DOUBLE"], ordered=False)
    assert expected.difference(third, [[0.3336]], ["DOUBLE"], ordered=False)
    assert expected.difference(third, [["0.33333"]], ["DECIMAL(6,5)"], ordered=False)
    assert expected.difference([[0]], [[1 / 3]], ["DOUBLE"], ordered=False)
    assert not expected.difference([[1], [2]], [["2.0"], ["1.0"]], ["DECIMAL(2,1)"], ordered=False)
    assert expected.difference([[1], [2]], [[2], [1]], ["BIGINT"], ordered=True)


@pytest.mark.parametrize(
    ("query", "aggregates"),
    [
        ("SELECT 1 + SUM(x) FROM db.T", True),
        ("SELECT DISTINCT x FROM u JOIN t USING (x)", True),
        ("WITH w AS (SELECT * FROM t) SELECT x FROM w GROUP BY x", True),
        ("SELECT * FROM u WHERE x > (SELECT MAX(x) FROM t)", True),
        ("SELECT SUM(x) OVER () FROM t", False),
        ("SELECT * FROM t WHERE x > (SELECT MAX(x) FROM u)", False),
    ],
)
def test_which_queries_aggregate_a_table(query: str, aggregates: bool) -> None:
    assert facts.aggregates(query, "t") == aggregates


def test_a_cut_keeps_the_order_that_a_limit_depends_on() -> None:
    shorter = cuts("SELECT a, b FROM t WHERE c AND d ORDER BY a, b LIMIT 1")
    assert "SELECT a, b FROM t WHERE d ORDER BY a, b LIMIT 1" in shorter
    assert all(it.endswith("ORDER BY a, b LIMIT 1") for it in shorter if "LIMIT" in it)


def test_a_seed_stands_for_one_scenario() -> None:
    assert draw_scenario(7, 50) == draw_scenario(7, 50) != draw_scenario(8, 50)
