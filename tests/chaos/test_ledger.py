"""The campaign's judge accepts what concurrency allows, and nothing else."""

from random import Random

import pytest

from chaos.ledger import Ledger, Wrong
from chaos.questions import BY_BATCH, BY_CITY, Question, Row, make_rows

pytestmark = pytest.mark.parametrize("question", [BY_BATCH, BY_CITY], ids=["by-batch", "by-city"])


class History:
    """One write that is acknowledged, and two that are not."""

    def __init__(self, question: Question) -> None:
        self.question, self.ledger = question, Ledger("t", seed=0)
        self.acknowledged, self.open, self.other = (self.ledger.begin(4)[1] for _ in range(3))
        self.ledger.acknowledge(0)

    def cells(self, rows: list[Row]) -> list[tuple[object, ...]]:
        return [(key, *group) for key, group in self.question.answer(rows).items()]

    def answer_from(self, rows: list[Row]) -> None:
        self.ledger.judge(self.question, self.ledger.certain(), self.cells(rows))

    def rejects(self, rows: list[Row], reason: str) -> None:
        with pytest.raises(Wrong, match=reason):
            self.answer_from(rows)


@pytest.fixture
def history(question: Question) -> History:
    return History(question)


def test_an_open_write_may_be_missing_until_it_has_been_seen(history: History) -> None:
    history.answer_from(history.acknowledged)
    history.answer_from(history.acknowledged + history.other)
    history.rejects(history.acknowledged + history.open, "lacks writes .*: 2")


def test_a_write_that_is_acknowledged_during_the_query_may_be_missing(history: History) -> None:
    due = history.ledger.certain()
    history.ledger.acknowledge(1)
    history.ledger.judge(history.question, due, history.cells(history.acknowledged))
    history.rejects(history.acknowledged, "lacks writes .*: 1")


def test_a_lost_write(history: History) -> None:
    history.rejects([], "lacks writes .*: 0")
    history.rejects(history.open, "lacks writes .*: 0")


def test_a_doubled_write(history: History) -> None:
    history.rejects(history.acknowledged * 2, "whole and once")
    history.rejects(history.acknowledged + history.open * 2, "whole and once")


def test_a_part_of_a_write(history: History) -> None:
    history.rejects(history.acknowledged[1:], "whole and once")
    history.rejects(history.acknowledged + history.open[::2], "whole and once")


def test_a_doubled_row_does_not_hide_a_lost_one(history: History) -> None:
    first, second, _, fourth = history.acknowledged
    history.rejects([first, second, first, fourth], "whole and once")


def test_a_write_that_was_never_made(history: History) -> None:
    history.rejects(history.acknowledged + make_rows(Random(0), 3, 4), "never made: 3")


def test_a_refused_write_whether_it_is_seen_before_or_after(history: History) -> None:
    history.ledger.refuse(1)
    history.rejects(history.acknowledged + history.open, "refused, not committed or never made: 1")
    history.answer_from(history.acknowledged + history.other)
    with pytest.raises(Wrong, match="write 2 to t was refused"):
        history.ledger.refuse(2)


def test_a_write_that_is_not_committed_yet(history: History) -> None:
    batch, rows = history.ledger.begin(4, is_held=True)
    history.rejects(history.acknowledged + rows, "not committed")
    history.ledger.release(batch)
    history.answer_from(history.acknowledged + rows)


def test_a_group_that_comes_twice(history: History) -> None:
    with pytest.raises(Wrong, match="comes twice"):
        history.ledger.judge(history.question, frozenset(), history.cells(history.acknowledged) * 2)
