from collections.abc import Mapping, Sequence
from random import Random
from typing import TypeVar

T = TypeVar("T")


class Dice(Random):
    def chance(self, probability: float) -> bool:
        return self.random() < probability

    def some(self, items: Sequence[T], least: int, most: int) -> list[T]:
        """Different items in any order. There are fewer than `least` only if `items` has."""
        return self.sample(items, min(len(items), self.randint(least, most)))

    def shuffled(self, items: Sequence[T]) -> list[T]:
        return self.sample(items, len(items))

    def weighted(self, weights: Mapping[T, float]) -> T:
        return self.choices(list(weights), list(weights.values()))[0]
