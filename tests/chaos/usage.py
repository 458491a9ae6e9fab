"""Watches the memory and the descriptors of gateways and engines."""

import os
import re
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from statistics import median
from typing import NamedTuple

from chaos.site import ENGINE_MEGABYTES, Site
from chaos.tally import Tally


class Usage(NamedTuple):
    megabytes: float
    descriptors: float


PEAK = {"gateway": Usage(256, 256), "engine": Usage(ENGINE_MEGABYTES + 128, 256)}
# From the second quarter of a life to the last. An engine's caches may take a seventh of its memory.
GROWTH = {"gateway": Usage(16, 16), "engine": Usage(64, 16)}
# Before this many seconds a process is still warming up.
LONG_LIFE = 180


def _usage(pid: int) -> Usage | None:
    """Anonymous memory only: the executable's pages are shared, and the system can drop them."""
    with suppress(OSError):
        if found := re.search(r"RssAnon:\s*(\d+)", Path(f"/proc/{pid}/status").read_text()):
            return Usage(int(found[1]) * 1024 / 1e6, len(os.listdir(f"/proc/{pid}/fd")))
    return None


def growth(samples: list[float]) -> float:
    """Medians, so that a busy moment does not count."""
    quarter = len(samples) // 4
    return median(samples[-quarter:]) - median(samples[quarter : 2 * quarter])


class Meter:
    def __init__(self, site: Site) -> None:
        self._site = site
        self._samples = defaultdict[tuple[str, str], dict[float, Usage]](dict)

    def sample(self) -> None:
        gateways = list(self._site.gateways.items())
        pids = {("gateway", f"{host}, process {it.process.pid}"): it.process.pid for host, it in gateways}
        pids |= {("engine", f"{it.id} of {it.owner}"): it.pid for it in self._site.engines()}
        for process, pid in pids.items():
            if usage := _usage(pid):
                self._samples[process][time.monotonic()] = usage

    def _figures(self) -> Iterator[tuple[str, str, int, float]]:
        """Each with the process, what it measures, and its bound."""
        for (kind, name), samples in self._samples.items():
            for place, unit in enumerate(Usage._fields):
                values = [usage[place] for usage in samples.values()]
                yield name, f"{kind}, peak, {unit}", round(max(values)), PEAK[kind][place]
                if max(samples) - min(samples) >= LONG_LIFE:
                    yield name, f"{kind}, growth, {unit}", round(growth(values)), GROWTH[kind][place]

    def report(self, tally: Tally) -> None:
        for name, measure, figure, bound in self._figures():
            key = ("Most of one process", f"{measure} (bound: {bound})")
            tally.counts[key] = max(tally.counts.get(key, figure), figure)
            if figure > bound:
                tally.find(f"a leak in {name}: {measure}: {figure}, and the bound is {bound}")
        moments = [moment for samples in self._samples.values() for moment in samples]
        for kind in PEAK if moments else ():
            lives = [max(it) - min(it) for (own, _), it in self._samples.items() if own == kind]
            tally.count("Processes", f"{kind}s", len(lives))
            tally.count("Processes", f"{kind}s, longest life in seconds", round(max(lives, default=0)))
            if max(moments) - min(moments) > 2 * LONG_LIFE and max(lives, default=0) < LONG_LIFE:
                tally.find(f"too little happened: no {kind} lived long enough to show a leak")
