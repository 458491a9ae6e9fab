"""The judge must notice a wrong answer, or the other tests prove nothing."""

from collections import Counter
from collections.abc import Iterator
from datetime import date, datetime
from decimal import Decimal

import pytest

from answers.cuts import cuts
from answers.finding import Finding
from answers.generate.data import Data
from answers.generate.scenario import Statement, draw_scenario
from answers.reference import Reference
from answers.shrink import shrink
from answers.tally import Tally
from answers.tree import Dialect, Form, Items, Sorted, Type, clause
from answers.verdict import PLAIN, ROUTED, UNOPTIMIZED, Grade, Verdict, decide
from routing.session import Outcome

_QUERY = Statement(Form("SELECT v FROM t"))
_ERROR = Outcome(error_number=1105, error="no")


def _column(*values: object) -> Outcome:
    return Outcome([("v", None)], [(it,) for it in values])


def _grade(
    ours: Outcome, theirs: Outcome, again: Outcome | None = None, statement: Statement = _QUERY
) -> Grade:
    return decide(statement, {PLAIN: ours}, theirs, lambda: again or theirs).grade


@pytest.fixture(scope="module")
def reference() -> Iterator[Reference]:
    with Reference() as opened:
        yield opened


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        (_column(1, 1, 2), _column(1, 2, 2)),
        (_column(), _column(None)),
        (_column(0), _column(None)),
        (_column(0), _column(True)),
        (_column(1.0), _column(1.000001)),
        (_column(float("nan")), _column(None)),
        (_column(2**53), _column(2**53 + 1)),
        (_column(Decimal("10.12")), _column(Decimal("10.124"))),
        (_column("7"), _column(7)),
        (_column(date(2024, 1, 1)), _column(datetime(2024, 1, 1))),
    ],
)
def test_other_rows_are_wrong(ours: Outcome, theirs: Outcome) -> None:
    assert _grade(ours, theirs) is Grade.WRONG


def test_rows_are_compared_by_value_and_in_order_only_if_sorted() -> None:
    ours, theirs = _column(1, Decimal("2.50"), -0.0), _column(0.0, Decimal("2.5"), True)
    assert _grade(ours, theirs) is Grade.RIGHT
    assert _grade(ours, theirs, statement=Statement(Form("SELECT v FROM t ORDER BY 1"))) is Grade.WRONG


@pytest.mark.parametrize("name", [UNOPTIMIZED, ROUTED])
@pytest.mark.parametrize("theirs", [_column(1), _ERROR])
def test_each_way_to_run_a_query_is_judged(name: str, theirs: Outcome) -> None:
    verdict = decide(_QUERY, {PLAIN: _column(1), name: _column(2)}, theirs, lambda: theirs)
    assert verdict.grade is Grade.WRONG
    assert verdict.cause.startswith(name)


def test_errors_are_told_apart() -> None:
    assert _grade(_ERROR, _column(1)) is Grade.REFUSED
    assert _grade(_column(1), _ERROR) is Grade.UNJUDGED
    assert _grade(Outcome(error_number=1815), _ERROR) is Grade.BROKEN


def test_duckdb_is_doubted_only_if_it_also_gives_our_rows() -> None:
    assert _grade(_column(1), _column(2), again=_column(1)) is Grade.DISPUTED
    assert _grade(_column(1), _column(2), again=_column(3)) is Grade.WRONG
    assert _grade(_column(), _column(2), again=_ERROR) is Grade.WRONG


def test_a_scalar_subquery_with_two_rows_must_fail(reference: Reference) -> None:
    statement = Statement(Form("SELECT (SELECT 1 UNION ALL SELECT 2)"), is_strict=True)
    theirs = reference.attempt(statement.duckdb_sql)
    assert _grade(_column(1), theirs, statement=statement) is Grade.WRONG
    assert _grade(_ERROR, theirs, statement=statement) is Grade.RIGHT


@pytest.mark.parametrize(
    ("grade", "right", "passes"),
    [
        (Grade.WRONG, 10_000, False),
        (Grade.BROKEN, 10_000, False),
        (Grade.REFUSED, 999, False),
        (Grade.REFUSED, 1000, True),
        (Grade.DISPUTED, 1, True),
    ],
)
def test_what_fails_a_run(grade: Grade, right: int, passes: bool) -> None:
    assert Tally(Counter({Verdict(grade): 1, Verdict(Grade.RIGHT): right})).passes == passes


class _Faulty:
    """Judges a database that takes EXCEPT ALL for EXCEPT."""

    def __init__(self, reference: Reference) -> None:
        self._reference = reference

    def load(self, data: Data) -> str:
        self._reference.load(data.statements(with_cubes=False))
        return ""

    def judge(self, statement: Statement) -> Verdict:
        theirs = self._reference.attempt(statement.duckdb_sql, statement.target)
        ours = self._reference.attempt(statement.duckdb_sql.replace("EXCEPT ALL", "EXCEPT"), statement.target)
        ours.columns = [("", None)] * len(ours.rows[0]) if ours.rows else []
        return decide(statement, {PLAIN: ours}, theirs, lambda: theirs)


def test_a_fault_is_found_and_shrunk(reference: Reference) -> None:
    faulty, scenario = _Faulty(reference), draw_scenario(1, 2000)
    faulty.load(scenario.data)
    suspects = (it for it in scenario.statements if "EXCEPT ALL" in it.sql and len(it.sql) > 250)
    findings = (Finding(1, scenario.data, it, faulty.judge(it)) for it in suspects)
    found = next(it for it in findings if it.verdict.grade is Grade.WRONG)

    small = shrink(faulty, found, seconds=60)
    assert small.verdict == found.verdict
    assert "EXCEPT ALL" in small.statement.sql
    assert len(small.statement.sql) < 150
    assert len(small.data.rows) <= 3
    assert not small.data.cubes
    assert all(it in str(small) for it in ("CREATE TABLE", "Expected by DuckDB", "Got from Cubegate"))


def test_a_cut_keeps_the_order_that_a_limit_depends_on() -> None:
    kind = (Type.INTEGER, Type.INTEGER)
    query = Form("SELECT {0} FROM t", (Items((Form("a"), Form("b"))),), kind)
    tree = Sorted((query, clause("", Form("c")), clause("", Form(" LIMIT 1"))), kind)
    assert {it for it in (cut.sql(Dialect.CUBEGATE) for cut in cuts(tree)) if "LIMIT" in it} == {
        "SELECT a, b FROM t ORDER BY 1, 2 LIMIT 1",
        "SELECT a FROM t ORDER BY c, 1 LIMIT 1",
        "SELECT b FROM t ORDER BY c, 1 LIMIT 1",
    }


def test_a_seed_stands_for_one_scenario() -> None:
    assert draw_scenario(7, 50) == draw_scenario(7, 50) != draw_scenario(8, 50)
