"""Rivals that are timed in turns."""

import time
from collections.abc import Callable, Sequence
from statistics import median
from typing import TypeVar

from duckdb import DuckDBPyConnection

from harness.server import Answer

T = TypeVar("T")


def in_duckdb(reference: DuckDBPyConnection, query: str) -> Answer:
    started = time.perf_counter()
    rows = reference.execute(query).fetchall()
    return Answer(rows, (time.perf_counter() - started) * 1000)


def medians_in_turns(rivals: Sequence[T], rounds: int, times_of: Callable[[T], list[float]]) -> list[float]:
    """They take turns at going first, so that a drift in the machine's speed favours none."""
    times: list[list[float]] = [[] for _ in rivals]
    for number in range(rounds):
        for at in sorted(range(len(rivals)), reverse=number % 2 == 1):
            times[at] += times_of(rivals[at])
    return [median(it) for it in times]
