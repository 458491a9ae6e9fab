"""What must be gone once the clients have left, and once the deployment has stopped."""

import shutil
import signal
from collections import Counter
from collections.abc import Callable, Collection
from contextlib import suppress
from pathlib import Path

from chaos.client import Client
from chaos.site import Site
from chaos.storage import CACHE_BYTES, Storage, sizes_in
from chaos.tally import Tally
from chaos.waiting import outlast
from harness.processor import is_resting
from harness.zookeeper import Ensemble

# A checkpoint comes every 100 commits, and the commits before the last that has settled may go.
MOST_COMMITS = 200


def await_none(tally: Tally, what: str, find: Callable[[], Collection[object]]) -> None:
    left = outlast(find)
    tally.note(f"leaked {what}: {len(left)}")
    tally.count("Leaks", what, len(left))
    if left:
        tally.find(f"leaked {what}, {len(left)} in all: {', '.join(sorted(map(str, left))[:8])}")


def pins_among(files: set[str]) -> set[str]:
    return {it for it in files if it.startswith("pins/")}


def _version_of(receipt: str) -> int:
    return int(receipt.removeprefix("committed/").split("-")[0])


def unnamed_files(site: Site, storage: Storage, administrator: Client, backup: Path) -> set[str]:
    """After a clean-up. A backup has just the files that the catalog names."""
    administrator.insist("VACUUM")
    shutil.rmtree(backup, ignore_errors=True)
    administrator.insist(f"BACKUP TO '{backup}'")
    jobs = [job for (job,) in administrator.insist("SELECT id FROM system.jobs")]
    files = storage.warehouse_files()
    commits = {it for it in files if it.startswith("catalog/") and it.split("/")[-1].split(".")[0].isdigit()}
    needed = {
        *sizes_in(backup),
        *(commits if len(commits) <= MOST_COMMITS else ()),
        *(f"jobs/{job}.{ending}" for job in jobs for ending in ("log", "progress")),
        *(f"receivers/{engine.id}.json" for engine in site.engines()),
        *(it for it in files if it.startswith("history/") and it.endswith(".json")),
        *sorted((it for it in files if it.startswith("committed/")), key=_version_of)[-1:],
        "conditional-write-probe",
        "reserve",
        "warehouse.json",
    }
    # The statements above make pins for as long as they run, so those are counted at rest.
    return files - needed - pins_among(files)


def surplus_engines(site: Site) -> list[str]:
    """Those that the registry does not have, that it has in vain, or that are the second of their owner."""
    running = site.engines()
    listed, owners = {it["id"] for it in site.listed("engine")}, Counter(it.owner for it in running)
    return [*listed ^ {it.id for it in running}, *(it.id for it in running if owners[it.owner] > 1)]


def busy_engines(site: Site) -> list[str]:
    """A join that was not stopped would compute for hours."""
    busy = []
    for engine in site.engines():
        with suppress(OSError):
            if engine.share_level == "USER" and not is_resting(engine.pid):
                busy.append(f"{engine.id} of {engine.owner}")
    return busy


def scratch_files(site: Site) -> list[Path]:
    """A running engine may have an empty folder."""
    running = {engine.id for engine in site.engines()}
    folders = [it for home in site.homes.values() for it in home.glob("scratch/*")]
    abandoned = [it for it in folders if it.name not in running]
    return abandoned + [folder / name for folder in folders for name in sizes_in(folder)]


def overfull_caches(site: Site) -> list[str]:
    bound = CACHE_BYTES * (1 + len(site.engines()) / 16)
    sizes = {home: sum(sizes_in(home / "cache").values()) for home in site.homes.values()}
    return [f"{home}/cache has {size} bytes of {bound:.0f}" for home, size in sizes.items() if size > bound]


def check_at_rest(site: Site, storage: Storage, tally: Tally) -> None:
    await_none(tally, "sessions", lambda: site.listed("session"))
    await_none(tally, "engines that compute", lambda: busy_engines(site))
    await_none(tally, "pins", lambda: pins_among(storage.warehouse_files()))
    await_none(tally, "surplus engines", lambda: surplus_engines(site))
    await_none(tally, "scratch files", lambda: scratch_files(site))
    await_none(tally, "caches beyond their size", lambda: overfull_caches(site))


def stop_and_check(site: Site, ensemble: Ensemble, tally: Tally) -> None:
    """Drains the gateways and then the engines, as an operator would."""
    for host in site.gateways.keys() - site.running_hosts():
        tally.find(f"gateway {host} has ended by itself")
    for gateway in site.gateways.values():
        gateway.process.send_signal(signal.SIGTERM)
    await_none(tally, "gateways after stopping", site.running_hosts)
    for engine in site.listed("engine"):
        site.drain_engine(engine["id"])
    await_none(tally, "engines after stopping", site.engines)
    await_none(tally, "scratch files", lambda: scratch_files(site))
    await_none(tally, "znodes", ensemble.paths)
