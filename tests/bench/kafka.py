"""A stream: how fresh its answers are, how fast it is stored, and how many files it leaves."""

import statistics
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from random import Random
from threading import Event

from bench.report import verdict
from harness.kafka import Mock
from streams.clicks import Clicks, stored_files
from upkeep.site import Site, wait_until

RATE, SECONDS = 5_000, 30
EVENTS = 3_000_000
COMMITS_AN_HOUR = 100

QUERY = "SELECT section, COUNT(*), SUM(amount) FROM clicks JOIN pages ON page = id GROUP BY section"


def measure(folder: Path) -> None:
    print("\nThe broker is librdkafka's mock. It and the producer share the cores with Cubegate.")
    _measure_freshness(folder / "freshness")
    _measure_throughput(folder / "throughput")
    _measure_day(folder / "day")


def _measure_freshness(home: Path) -> None:
    with Mock() as broker, Site(home) as site:
        clicks = Clicks(site, broker.create("clicks", 4, **{"linger.ms": "0"}))
        clicks.create(brokers=broker.address, grace="1s")
        clicks.create_cube("SUM(amount)")
        clicks.send(100_000, hour=0)
        clicks.await_ready()
        clicks.alter(grace="", commit_interval="")
        # The time before each burst was produced, and how many events there are with it.
        bursts: list[tuple[float, int]] = []

        def produce() -> None:
            started = time.perf_counter()
            for tick in range(SECONDS * 100):
                time.sleep(max(0, started + tick / 100 - time.perf_counter()))
                events = clicks.events(RATE // 100, hour=1)
                bursts.append((time.perf_counter(), clicks.count))
                clicks.topic.send(events)

        delays: list[float] = []
        with ThreadPoolExecutor() as pool:
            producing = pool.submit(produce)
            while not producing.done() or len(delays) < len(bursts):
                seen = sum(int(str(count)) for _, count, _ in site.run(QUERY))
                now = time.perf_counter()
                delays += [now - sent for sent, count in bursts[len(delays) :] if count <= seen]
                if producing.done():
                    producing.result()
        route = site.routed(QUERY)[0]
        clicks.check_cube()
    percentiles = statistics.quantiles(delays, n=100)
    rate = (len(bursts) - 1) * (RATE // 100) / (bursts[-1][0] - bursts[0][0])
    verdict(
        f"At {rate:,.0f} events a second, from produce() to the answer of a {route} query in a loop:"
        f" p50 {percentiles[49] * 1000:.0f} ms, p99 {percentiles[98] * 1000:.0f} ms",
        "p99 under 1 s",
        percentiles[98] < 1,
    )


def _measure_throughput(home: Path) -> None:
    with Mock() as broker, Site(home) as site:
        # The mock keeps 5 MB of each.
        clicks = Clicks(site, broker.create("clicks", 32, **{"linger.ms": "100"}))
        # The last events wait for the interval, so it is short.
        clicks.create(brokers=broker.address, commit_interval="1s")
        wait_until(lambda: all(clicks.partitions("receiver")))
        site.run("ALTER STREAM clicks PAUSE")
        for part in range(12):
            clicks.send(EVENTS // 12, hour=part // 4)
        started = time.perf_counter()
        site.run("ALTER STREAM clicks RESUME")
        clicks.await_stored()
        rate = EVENTS / (time.perf_counter() - started)
        if clicks.stored() != clicks.total:
            raise SystemExit(f"Expected {clicks.total}, but {clicks.stored()} were stored.")
    verdict(
        f"One receiver stores {rate:,.0f} events a second and loses none,"
        f" of {EVENTS:,} that were produced while it was paused",
        "100,000",
        rate >= 100_000,
    )


def _measure_day(home: Path) -> None:
    random, ended, samples = Random(1), Event(), list[tuple[int, int]]()
    with (
        Mock() as broker,
        Site(home, "cleanup.interval=1s", "cleanup.grace=1s") as site,
        ThreadPoolExecutor() as pool,
    ):

        def sample() -> None:
            while not ended.wait(0.1):
                samples.append(stored_files(site))

        def report(when: str) -> None:
            files, entries = stored_files(site)
            peaks = [max(it) for it in zip((files, entries), *samples, strict=True)]
            print(f"| {when} | {files:,} | {peaks[0]:,} | {entries:,} | {peaks[1]:,} |", flush=True)

        clicks = Clicks(site, broker.create("clicks", 2, **{"linger.ms": "0"}))
        clicks.create(brokers=broker.address, grace="1s", commit_interval="10ms")
        clicks.create_cube()
        print(f"\nA day of 24 windows and {24 * COMMITS_AN_HOUR:,} commits, one in 50 with a late event:\n")
        print("| | Data files | Peak so far | Log entries | Peak so far |\n|---|---|---|---|---|")
        pool.submit(sample)
        try:
            for hour in range(24):
                for _ in range(COMMITS_AN_HOUR):
                    late = clicks.events(1, random.randrange(hour)) if hour and random.random() < 0.02 else []
                    clicks.topic.send(clicks.events(100, hour) + late)
                    _await_commit(clicks)
                if hour in (11, 23):
                    report(f"After {hour + 1} hours")
            clicks.await_ready()
            # The last fragments outlive the grace and one more clean-up.
            time.sleep(4)
            report("At rest")
        finally:
            ended.set()
        clicks.check_cube()


def _await_commit(clicks: Clicks) -> None:
    deadline = time.monotonic() + 120
    while clicks.partitions("stored_offset") != clicks.topic.ends:
        if time.monotonic() > deadline:
            raise SystemExit(f"The receiver has stopped: {clicks.status()}")
        time.sleep(0.005)
