"""Deals out faults, which overlap. The seed decides their kinds, order, lengths and pauses."""

import os
import signal
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from random import Random
from threading import Event, Lock, Thread

from chaos import flips
from chaos.site import HOSTS, LASTING_HOST, LASTING_TENANT, Launched, Site
from chaos.storage import Storage
from chaos.tally import Key, Tally
from harness.s3 import Fault, Proxy
from harness.zookeeper import Ensemble

SECONDS = [0.3, 1, 2, 3, 6, 10]
# Well within `session.engine.alive.timeout`, after which a gateway would kill the lasting engine.
LASTING_SECONDS = 2
STORAGE_FAULTS = {
    "storage: 500": Fault.ERROR_500,
    "storage: 503": Fault.ERROR_503,
    "storage: request dropped": Fault.DROP_REQUEST,
    "storage: answer dropped": Fault.DROP_ANSWER,
    "storage: done, but 500": Fault.ERROR_500_AFTERWARDS,
    "storage: stall": Fault.STALL,
}

# It lasts for that many seconds, and tells whether it has hit anything.
Strike = Callable[[Random, float], bool]


def _signal(engine: Launched, number: int) -> bool:
    with suppress(ProcessLookupError):
        if engine.is_running():
            os.kill(engine.pid, number)
            return True
    return False


class Faults:
    def __init__(self, site: Site, ensemble: Ensemble, storage: Storage, tally: Tally) -> None:
        self._site, self._ensemble, self._storage, self._tally = site, ensemble, storage, tally
        self._ended, self._lock, self._victims = Event(), Lock(), set[str]()
        self._threads: list[Thread] = []
        self.kinds: dict[str, Strike] = {
            "kill -9: gateway": self._kill_gateway,
            "kill -9: engine": partial(self._kill_engine, "USER"),
            "kill -9: job engine": partial(self._kill_engine, "JOB"),
            "kill -9: ZooKeeper node": self._kill_node,
            "SIGSTOP: gateway": self._freeze_gateway,
            "SIGSTOP: engine": partial(self._freeze_engine, "USER"),
            "SIGSTOP: job engine": partial(self._freeze_engine, "JOB"),
            "SIGSTOP: ZooKeeper node": self._freeze_node,
            "flipped bits: cubes": self._flip_cubes,
            "flipped bits: tables": partial(self._flip_for_a_while, "tables"),
            "flipped bits: catalog": partial(self._flip_for_a_while, "catalog"),
        }
        if proxy := storage.proxy:
            self.kinds["flipped bits: disk cache"] = self._flip_cache
            self.kinds |= {name: partial(self._spoil, proxy, it) for name, it in STORAGE_FAULTS.items()}

    def deal(self, seed: int, pause: float, longest: float, is_wanted: Callable[[Key], bool]) -> None:
        """Until `end`. Each round has every kind once."""
        random = Random(seed)
        while not self._ended.is_set():
            for kind in random.sample(list(self.kinds), len(self.kinds)):
                seconds = min(random.choice(SECONDS), longest)
                strike = partial(self._strike, kind, Random(random.random()), seconds)
                if is_wanted(("Faults", kind)):
                    self._threads.append(self._tally.spawn(strike))
                    if self._ended.wait(random.uniform(0, 2 * pause)):
                        break
            self._ended.wait(0.1)
        for thread in self._threads:
            thread.join()

    def end(self) -> None:
        """`deal` returns once all has been thawed and started again."""
        self._ended.set()

    def _strike(self, kind: str, random: Random, seconds: float) -> None:
        self._tally.note(f"{kind}, for {seconds} s")
        if self.kinds[kind](random, seconds):
            self._tally.count("Faults", kind)

    @contextmanager
    def _victim(self, random: Random, names: list[str]) -> Iterator[str | None]:
        """One that no other fault has."""
        names = random.sample(names, len(names))
        with self._lock:
            name = next((it for it in names if it not in self._victims), None)
            self._victims.update([name] if name else [])
        self._tally.note(f"  the victim is {name}")
        try:
            yield name
        finally:
            if name:
                self._victims.remove(name)
                self._tally.note(f"  done with {name}")

    def _freeze(self, send: Callable[[int], object], seconds: float) -> None:
        send(signal.SIGSTOP)
        self._ended.wait(seconds)
        send(signal.SIGCONT)

    def _kill_gateway(self, random: Random, seconds: float) -> bool:
        with self._victim(random, [it for it in HOSTS if it != LASTING_HOST]) as host:
            if host:
                self._site.kill(host)
                self._ended.wait(seconds)
                self._site.start(host)
            return bool(host)

    def _freeze_gateway(self, random: Random, seconds: float) -> bool:
        with self._victim(random, HOSTS) as host:
            if host:
                self._freeze(self._site.gateways[host].process.send_signal, seconds)
            return bool(host)

    def _engines(self, share_level: str) -> dict[str, Launched]:
        return {
            f"{it.owner}'s engine {it.id}": it for it in self._site.engines() if it.share_level == share_level
        }

    def _kill_engine(self, share_level: str, random: Random, _: float) -> bool:
        engines = {name: it for name, it in self._engines(share_level).items() if it.owner != LASTING_TENANT}
        with self._victim(random, list(engines)) as name:
            return name is not None and _signal(engines[name], signal.SIGKILL)

    def _freeze_engine(self, share_level: str, random: Random, seconds: float) -> bool:
        engines = self._engines(share_level)
        with self._victim(random, list(engines)) as name:
            if name:
                longest = LASTING_SECONDS if engines[name].owner == LASTING_TENANT else seconds
                self._freeze(partial(_signal, engines[name]), min(seconds, longest))
            return bool(name)

    def _node_names(self) -> list[str]:
        return [f"node {number}" for number, _ in enumerate(self._ensemble.nodes, 1)]

    def _kill_node(self, random: Random, seconds: float) -> bool:
        with self._victim(random, self._node_names()) as name:
            if name:
                node = self._ensemble.nodes[self._node_names().index(name)]
                node.stop()
                self._ended.wait(seconds)
                node.start()
            return bool(name)

    def _freeze_node(self, random: Random, seconds: float) -> bool:
        with self._victim(random, self._node_names()) as name:
            if name:
                self._freeze(
                    self._ensemble.nodes[self._node_names().index(name)].process.send_signal, seconds
                )
            return bool(name)

    def _count_flips(self, files: int) -> bool:
        self._tally.count("Damage", "flipped bits", files)
        return files > 0

    def _flip_cubes(self, random: Random, _: float) -> bool:
        return self._count_flips(len(flips.flip(self._storage, "cubes", random)))

    def _flip_cache(self, random: Random, _: float) -> bool:
        return self._count_flips(flips.flip_in_cache(self._site.homes[random.choice(HOSTS)], random))

    def _flip_for_a_while(self, area: str, random: Random, seconds: float) -> bool:
        with self._victim(random, [area]) as name:
            if not name:
                return False
            with flips.flipped_for_a_while(self._storage, area, random) as files:
                self._ended.wait(seconds)
            return self._count_flips(files)

    def _spoil(self, proxy: Proxy, fault: Fault, random: Random, seconds: float) -> bool:
        # If reads fail too, few statements get as far as their commit.
        part, share = random.choice(["", "/catalog/"]), random.choice([0.2, 0.7, 1])
        methods = random.choice([["PUT"], ["PUT", "GET", "HEAD", "POST", "DELETE"]])
        self._tally.note(f"  {share:.0%} of {'/'.join(methods)} {part}")
        with proxy.failing(
            fault, lambda it: it.method in methods and part in it.target and random.random() < share
        ) as spoiled:
            self._ended.wait(seconds)
        self._tally.count("Storage", "spoiled requests", len(spoiled))
        # The proxy would keep them all.
        proxy.requests.clear()
        return bool(spoiled)
