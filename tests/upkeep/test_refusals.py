"""A warehouse that cannot be trusted is left as it is."""

import pytest

from harness.server import Gateway
from upkeep.site import BY_CITY, CITIES, contents

NEWER = (b'"format":3', b'"format":99', "has format 99")
# It is still valid JSON, so only the checksum can tell.
FLIPPED = (b'"rows":2', b'"rows":3', "is damaged")


@pytest.mark.parametrize(
    ("pattern", "change"),
    [("warehouse.json", NEWER), ("catalog/*.json", NEWER), ("catalog/*.json", FLIPPED)],
    ids=["newer warehouse", "newer commit", "flipped digit"],
)
def test_it_is_refused_and_untouched(start, shop, pattern, change):
    old, new, message = change
    shop.stop()
    file = min(it for it in shop.warehouse.glob(pattern) if old in it.read_bytes())
    whole = file.read_bytes()
    file.write_bytes(whole.replace(old, new, 1))
    before = contents(shop.warehouse)
    eager = ("cleanup.interval=100", "cleanup.grace=100")
    with pytest.raises(RuntimeError) as refusal, Gateway(shop.gateway.home, *eager) as gateway:
        gateway.run("CREATE TABLE more (n INT)")
    assert f"{file} {message}" in str(refusal.value)
    assert contents(shop.warehouse) == before
    file.write_bytes(whole)
    assert start().routed(BY_CITY) == ("cube", CITIES)


def test_a_running_engine_stops_at_a_commit_of_a_newer_format(shop):
    last = max(shop.warehouse.glob("catalog/*.json"))
    following = last.with_name(f"{int(last.stem) + 1:020}.json")
    following.write_text('{"format":99,"unheard_of":true}')
    before = contents(shop.warehouse)
    for statement in (BY_CITY, "TRUNCATE TABLE sales", "REFRESH CUBE c", "VACUUM"):
        assert f"{following} has format 99" in shop.error(statement)
    assert contents(shop.warehouse) == before


def test_a_damaged_manifest_costs_only_its_segment(start, shop):
    shop.stop()
    manifest = min(shop.warehouse.glob("cubes/*/manifest*"))
    manifest.write_bytes(manifest.read_bytes().replace(b'"fact_rows":', b'"fact_rows":1'))
    site = start()
    assert manifest.name in site.value("SELECT reason FROM system.segments WHERE status = 'damaged'")
    assert site.routed(BY_CITY) == ("hybrid", CITIES)
    site.run("BUILD CUBE c")
    assert site.statuses() == ["ready"] * 3
    assert site.routed(BY_CITY) == ("cube", CITIES)
