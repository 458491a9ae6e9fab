"""Runs two gateways under random faults, and checks every answer, every write, and for leaks."""

import argparse
import math
import shutil
import signal
import sys
import tempfile
import time
import traceback
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

from chaos import flips, leaks
from chaos.faults import Faults
from chaos.fronts import FRONTS
from chaos.logs import Routes, bugs_in_logs, review_jobs
from chaos.site import ADMINISTRATOR, HOSTS, Site
from chaos.storage import STORAGES, Storage
from chaos.tally import Key, Tally
from chaos.usage import Meter
from chaos.workload import Workload
from harness.kafka import Mock
from harness.zookeeper import Ensemble

# So that a run in which all fails, or nothing is tried, does not pass.
LEAST_PER_MINUTE: dict[Key, float] = {
    **{("Answers by front", front): 5 for front in FRONTS},
    **{("Answers by route", route): 1 for route in ("cube", "hybrid", "source")},
    ("Writes", "INSERT, acknowledged"): 10,
    ("Transactions", "committed"): 2,
    ("Transactions", "rolled back"): 0.5,
    ("Transactions", "left open"): 0.5,
    ("Endless joins", "canceled"): 0.5,
    ("Endless joins", "timed out"): 0.5,
    ("Endless joins", "hung up on"): 0.5,
    ("Writes", "files"): 5,
    ("Writes", "events"): 30,
    ("Upkeep", "BUILD CUBE"): 1,
    ("Upkeep", "MERGE CUBE"): 0.25,
    ("Upkeep", "VACUUM"): 0.5,
}
FAULTS_PER_MINUTE = 0.25


@dataclass
class Plan:
    seed: int = 0
    minutes: float = 20
    storage: str = "s3"
    pause: float = 3
    overtime: float = 0


class Campaign:
    def __init__(self, plan: Plan, folder: Path, tally: Tally, parts: ExitStack) -> None:
        self._plan, self._folder, self._tally = plan, folder, tally
        self._ensemble = parts.enter_context(Ensemble(folder / "zookeeper"))
        self._storage: Storage = STORAGES[plan.storage](folder, parts)
        broker = parts.enter_context(Mock())
        settings = [f"ha.addresses={self._ensemble.address}", *self._storage.settings]
        self.site = parts.enter_context(Site(folder, *settings))
        self._workload = Workload(self.site, self._storage, broker, tally, plan.seed)
        self._faults = Faults(self.site, self._ensemble, self._storage, tally)
        self._routes, self.meter = Routes(self.site, tally), Meter(self.site)
        rates = LEAST_PER_MINUTE | {("Faults", kind): FAULTS_PER_MINUTE for kind in self._faults.kinds}
        self._least = {key: math.ceil(rate * plan.minutes) for key, rate in rates.items()}

    def start(self) -> None:
        self._ensemble.await_quorum()
        for host in HOSTS:
            self.site.start(host)
        self._workload.create()

    def endure(self) -> None:
        plan, tally = self._plan, self._tally
        end = time.monotonic() + plan.minutes * 60

        def is_wanted(key: Key) -> bool:
            return time.monotonic() < end or tally.counts[key] < self._least[key]

        def goes_on() -> bool:
            overtime = plan.overtime * 60 if tally.shortfalls(self._least) else 0
            return time.monotonic() < end + overtime

        self._workload.start(is_wanted)
        # No one fault may take up a short run.
        longest = plan.minutes * 60 / 5
        dealer = tally.spawn(lambda: self._faults.deal(plan.seed, plan.pause, longest, is_wanted))
        try:
            while goes_on():
                time.sleep(1)
                self.meter.sample()
                self._routes.count()
        finally:
            self._faults.end()
            dealer.join()
            self._workload.end()
        self._routes.count()
        for shortfall in tally.shortfalls(self._least):
            tally.find(shortfall)

    def settle(self) -> None:
        site, tally = self.site, self._tally
        self._ensemble.await_quorum()
        administrator, backup = self._workload.client(ADMINISTRATOR, "cleaning"), self._folder / "backup"
        flips.mend(administrator, tally)
        self._workload.build_all()
        leaks.await_none(
            tally, "warehouse files", lambda: leaks.unnamed_files(site, self._storage, administrator, backup)
        )
        review_jobs(administrator, tally)
        administrator.close()
        # After the clean-up, which could have taken too much.
        self._workload.ask_for_all()
        self._routes.count()

    def stop(self) -> None:
        leaks.check_at_rest(self.site, self._storage, self._tally)
        leaks.stop_and_check(self.site, self._ensemble, self._tally)


def run(plan: Plan, folder: Path) -> Tally:
    tally = Tally(folder / "journal")
    with ExitStack() as parts:
        campaign = Campaign(plan, folder, tally, parts)
        try:
            for phase in (campaign.start, campaign.endure, campaign.settle, campaign.stop):
                tally.note(f"PHASE {phase.__name__}")
                phase()
        except Exception:
            tally.find(f"the campaign could not go on: {traceback.format_exc()}")
        campaign.meter.report(tally)
        for bug in bugs_in_logs(campaign.site):
            tally.find(bug)
    tally.note("PHASE over")
    return tally


def main() -> None:
    parser = argparse.ArgumentParser(
        "tests/campaign", description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter
    )
    parser.add_argument("--seed", type=int, default=Plan.seed, help="decides the faults and the data")
    parser.add_argument("--minutes", type=float, default=Plan.minutes, help="how long faults are dealt")
    parser.add_argument("--storage", choices=STORAGES, default=Plan.storage, help="a folder gets no errors")
    parser.add_argument("--pause", type=float, default=Plan.pause, help="mean seconds between faults")
    parser.add_argument(
        "--overtime", type=float, default=Plan.overtime, help="further minutes while too little has happened"
    )
    plan = Plan(**vars(parser.parse_args()))
    if not (plan.minutes > 0 and plan.pause > 0 and plan.overtime >= 0):
        parser.error("--minutes and --pause must be positive, and --overtime not negative")

    # Engines would outlive a campaign that is ended without unwinding.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    folder = Path(tempfile.mkdtemp(prefix="cubegate-campaign-")).resolve()
    print(f"Seed {plan.seed}, {plan.minutes:g} minutes. The journal is {folder}/journal\n", flush=True)
    tally = run(plan, folder)
    print(tally.table(), *tally.findings[:30], sep="\n\n")
    if tally.findings:
        sys.exit(f"\nFindings: {len(tally.findings)}. The journal and the logs are kept in {folder}")
    shutil.rmtree(folder)
    print("\nNo wrong answer, no lost write and no leak.")


if __name__ == "__main__":
    main()
