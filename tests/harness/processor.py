"""Whether a process is computing."""

import time
from pathlib import Path


def ticks_of(pid: int) -> int:
    """The time that it has computed, in hundredths of a second."""
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    return int(fields[11]) + int(fields[12])


def is_resting(pid: int) -> bool:
    before = ticks_of(pid)
    time.sleep(0.3)
    return ticks_of(pid) <= before + 2
