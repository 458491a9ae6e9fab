"""Divides a run of generated queries among workers."""

# The seed of a scenario, and how many queries it has.
Share = list[tuple[int, int]]


def shares_of(queries: int, seed: int, length: int, workers: int) -> list[Share]:
    """Each scenario has `length` queries, and a seed of its own, counted from `seed`."""
    starts = range(0, queries, length)
    scenarios = [(seed + at, min(length, queries - start)) for at, start in enumerate(starts)]
    return [scenarios[at::workers] for at in range(min(workers, len(scenarios)))]
