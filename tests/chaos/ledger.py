"""What has been written to one table, and whether that explains an answer."""

from collections.abc import Sequence
from random import Random
from threading import Lock
from typing import Any

from chaos.questions import Question, Row, make_rows, read_group


class Wrong(Exception):
    pass


def _some(batches: set[int] | frozenset[int]) -> str:
    return ", ".join(map(str, sorted(batches)[:10])) + (" and more" if len(batches) > 10 else "")


class Ledger:
    """A write that is neither certain nor refused may take effect at any time, but only whole and once."""

    def __init__(self, table: str, seed: int) -> None:
        self.table, self._random, self._lock = table, Random(f"{seed} {table}"), Lock()
        self._writes: list[list[Row]] = []
        # Acknowledged, or seen in an answer.
        self._certain: set[int] = set()
        # Those of a transaction are here until it commits.
        self._refused: set[int] = set()

    def __len__(self) -> int:
        return len(self._writes)

    def begin(self, rows: int, is_held: bool = False) -> tuple[int, list[Row]]:
        """No answer may have a held write until `release`."""
        with self._lock:
            if is_held:
                self._refused.add(len(self._writes))
            self._writes.append(make_rows(self._random, len(self._writes), rows))
            return len(self._writes) - 1, self._writes[-1]

    def release(self, batch: int) -> None:
        with self._lock:
            self._refused.remove(batch)

    def acknowledge(self, batch: int) -> None:
        with self._lock:
            self._certain.add(batch)

    def refuse(self, batch: int) -> None:
        """Its error has said that it did nothing."""
        with self._lock:
            if batch in self._certain:
                raise Wrong(f"write {batch} to {self.table} was refused, but an answer has had it")
            self._refused.add(batch)

    def certain(self) -> frozenset[int]:
        """The writes that a query must count if it begins after this call."""
        with self._lock:
            return frozenset(self._certain)

    def judge(self, question: Question, due: frozenset[int], rows: Sequence[Sequence[Any]]) -> None:
        """`due` is what was certain before the query began."""
        given = {str(key): read_group(cells) for key, *cells in rows}
        if len(given) < len(rows):
            raise Wrong("a group comes twice")
        named = frozenset[int]().union(*(group.batches for group in given.values()))
        with self._lock:
            if impossible := {it for it in named if it in self._refused or not 0 <= it < len(self._writes)}:
                raise Wrong(
                    f"it has writes that were refused, not committed or never made: {_some(impossible)}"
                )
            expected = question.answer(row for batch in due | named for row in self._writes[batch])
            if lost := {batch for group in expected.values() for batch in group.batches} - named:
                raise Wrong(f"it lacks writes that were acknowledged or seen before: {_some(lost)}")
            for key in sorted(expected.keys() | given.keys()):
                if given.get(key) != expected.get(key):
                    seen, whole = (it[key][:3] if key in it else None for it in (given, expected))
                    raise Wrong(
                        f"a write is not there whole and once: for {key}, the rows, amount and items"
                        f" are {seen}, and its writes have {whole}"
                    )
            self._certain |= named
