"""Cubes whose files are apart from the warehouse."""

import json
import shutil
from glob import glob

import pytest

from rights.tenants import FORBIDDEN, SHOP, Tenants
from s3.objects import OUTAGE, SHORT_GRACE, cuboids, vacuum_until
from upkeep.site import BY_CITY, CITIES, SALES

TO_COLD = "ALTER CUBE c SET OPTIONS (tier = 'cold')"


class Tier:
    def __init__(self, location, store):
        self.location, self._store = location, store
        self.setting = f"storage.tier.cold.location={location}"

    def files(self):
        if isinstance(self.location, str):
            return set(self._store.list(self.location))
        return set(glob("*/**/*.*", root_dir=self.location, recursive=True))


@pytest.fixture(params=["folder", "bucket"])
def tier(request, store, bucket, tmp_path):
    (tmp_path / "tier").mkdir()
    return Tier(tmp_path / "tier" if request.param == "folder" else f"{bucket}/tier", store)


@pytest.fixture
def start(start, tmp_path):
    """Each home has a warehouse of its own, in a folder."""
    return lambda *settings, home="home": start(
        f"warehouse={tmp_path / home}/warehouse", *settings, home=home
    )


def in_warehouse(site, pattern):
    return glob(f"cubes/*/{pattern}", root_dir=site.warehouse)


def test_a_cube_moves_to_a_tier_which_two_warehouses_share(start, tier):
    neighbour = start(tier.setting, home="neighbour")
    neighbour.run(*SALES, TO_COLD, "BUILD CUBE c")
    theirs = tier.files()
    assert cuboids(theirs) and not in_warehouse(neighbour, "*")

    site = start(tier.setting, SHORT_GRACE)
    site.run(*SALES, "BUILD CUBE c", TO_COLD)
    assert tier.files() == theirs
    site.run("REFRESH CUBE c")
    identity = json.loads((site.warehouse / "warehouse.json").read_text())["content"]["id"]
    assert {path.split("/")[0] for path in tier.files() - theirs} == {identity}
    vacuum_until(site, lambda: not in_warehouse(site, "cuboid-*"))
    assert site.routed(BY_CITY) == ("cube", CITIES) and in_warehouse(site, "*_ids-*")

    refreshed = tier.files() - theirs
    site.run("PURGE CUBE c", "BUILD CUBE c")
    vacuum_until(site, lambda: not in_warehouse(site, "*") and not refreshed & tier.files())
    assert theirs < tier.files()
    for it in (site, neighbour):
        assert it.gateway.run("SET cube.routing = require", BY_CITY, user="newcomer")[1].rows == CITIES


@pytest.mark.parametrize("tier", ["bucket"], indirect=True)
def test_a_backup_needs_no_tier_but_an_export_does(start, tier, tmp_path):
    site = start(tier.setting)
    site.run(*SALES, TO_COLD, "BUILD CUBE c")
    site.run(f"BACKUP TO '{tmp_path}/backup'", f"EXPORT CUBE c TO '{tmp_path}/export'")
    assert start(f"warehouse={tmp_path}/backup", home="restored").routed(BY_CITY) == ("cube", CITIES)

    with start(home="other") as other:
        assert "cold" in other.error(f"IMPORT CUBE FROM '{tmp_path}/export'")
    before, other = tier.files(), start(tier.setting, home="other")
    other.run(f"IMPORT CUBE FROM '{tmp_path}/export'")
    assert other.routed(BY_CITY) == ("cube", CITIES)
    assert other.run("SHOW CREATE CUBE c") == site.run("SHOW CREATE CUBE c")
    assert cuboids(tier.files() - before) and not in_warehouse(other, "*cuboid-*")
    # The tables must not go when the tier does.
    other.stop()
    assert start(home="other").routed(BY_CITY) == ("source", CITIES)


def test_queries_read_the_source_while_a_tier_is_away(start, proxy, bucket, tmp_path):
    setting = f"storage.tier.cold.location={bucket}/tier"
    with start(setting) as site:
        site.run(*SALES, TO_COLD, "BUILD CUBE c")
        segments = site.run("SHOW SEGMENTS FROM c")
    with start() as site:
        assert site.routed(BY_CITY) == ("source", CITIES)
        assert "cold" in site.error("BUILD CUBE c")
    shutil.rmtree(tmp_path / "home/cache", ignore_errors=True)
    site = start(setting)
    with proxy.failing(OUTAGE):
        assert site.routed(BY_CITY) == ("source", CITIES)
    assert (site.routed(BY_CITY), site.run("SHOW SEGMENTS FROM c")) == (("cube", CITIES), segments)


def test_the_clean_up_spares_a_tier_with_two_names_and_goes_on_without_one(start, tmp_path):
    (tmp_path / "tier").mkdir()
    (tmp_path / "link").symlink_to("tier")
    names = (f"storage.tier.cold.location={tmp_path}/tier", f"storage.tier.other.location={tmp_path}/link")

    def drop_and_clean_up(site):
        before = set(site.warehouse.glob("tables/*"))
        site.run("CREATE TABLE gone AS SELECT 1 AS n", "DROP TABLE gone")
        vacuum_until(site, lambda: set(site.warehouse.glob("tables/*")) == before)

    with start(*names, SHORT_GRACE) as site:
        site.run(*SALES, TO_COLD, "BUILD CUBE c")
        drop_and_clean_up(site)
    with start(SHORT_GRACE) as site:
        drop_and_clean_up(site)
    assert start(*names).routed(BY_CITY) == ("cube", CITIES)


def test_only_its_users_may_choose_a_tier(tmp_path):
    (tmp_path / "tier").mkdir()
    settings = (f"storage.tier.cold.location={tmp_path}/tier", "storage.tier.cold.users=@west")
    cube = "CREATE CUBE c FROM t DIMENSIONS (n) OPTIONS (tier = '{}')"
    with Tenants(tmp_path / "home", *settings) as site:
        site.ann.run(*SHOP[:-1])
        site.ann.refused("ALTER CUBE totals SET OPTIONS (tier = 'cold')", "tier.cold.users", FORBIDDEN)
        site.ann.run("CREATE TABLE t (n INT)")
        site.ann.refused(cube.format("COLD"), "tier.cold.users", FORBIDDEN)
        site.bob.run("CREATE TABLE t AS SELECT 1 AS n")
        site.bob.refused(cube.format("warm"), "warm")
        site.bob.run(cube.format("cold"), "BUILD CUBE c")
    assert cuboids(tmp_path.glob("tier/**/*"))
    # It is the owner who counts, whoever builds.
    changed = (settings[0], "storage.tier.cold.users=ann", f"warehouse={tmp_path}/home/warehouse")
    with Tenants(tmp_path / "other", *changed) as site:
        site.root.refused("REFRESH CUBE c", "tier.cold.users")
