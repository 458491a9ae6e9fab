import time
from collections.abc import Callable
from typing import TypeVar

# Seconds. A build may wait for several others, each of which loses its engine now and then.
PATIENCE = 300

T = TypeVar("T")


def outlast(find: Callable[[], T]) -> T:
    """Waits until it finds nothing, or patience ends. Gives what it found last."""
    deadline = time.monotonic() + PATIENCE
    while (left := find()) and time.monotonic() < deadline:
        time.sleep(0.3)
    return left
