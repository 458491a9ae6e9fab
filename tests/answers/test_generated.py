from answers.judge import Options, judge
from answers.verdict import Grade


def test_generated_queries_get_the_right_rows() -> None:
    tally = judge(Options(queries=600, shrink=4, scenario_length=100))
    assert tally.passes, tally.report()
    assert tally.count(Grade.RIGHT) > 585, tally.report()
    assert tally.with_subqueries >= 300
    assert tally.routes["cube"] > 20
    assert tally.routes["hybrid"] > 20
