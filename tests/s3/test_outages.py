"""A store that is unfit, refuses or is down gives a clear error, and costs no data."""

import time

import pytest

from harness.s3 import PLAIN_ACCESS_KEY, SECRET_KEY, Fault, Proxy
from s3.objects import OUTAGE, SHORT_GRACE, table
from upkeep.site import BY_CITY, CITIES, SALES, TOTAL, wait_until

SEGMENTS = "SHOW SEGMENTS FROM c"


def refusal(start, *settings):
    with pytest.raises(RuntimeError, match="did not start") as raised:
        start(*settings)
    assert SECRET_KEY not in str(raised.value)
    return str(raised.value)


def test_a_store_without_conditional_writes_is_refused(start, proxy, store, warehouse):
    with proxy.failing(Fault.IGNORE_CONDITION):
        assert "conditional writes" in refusal(start)
        assert not store.list(f"{warehouse}/catalog")
    # Also if the warehouse is there already, and by an engine of its own accord.
    site = start()
    with proxy.failing(Fault.IGNORE_CONDITION), pytest.raises(RuntimeError, match="conditional writes"):
        site.gateway.run("CREATE TABLE t (n INT)", user="newcomer")


def test_wrong_keys_are_refused(start, warehouse):
    error = refusal(start, "s3.secret.key=not-the-one")
    assert warehouse in error and "403" in error and "not-the-one" not in error


def test_a_missing_bucket_is_named(start, bucket):
    key = f"s3.access.key={PLAIN_ACCESS_KEY}"
    assert f"{bucket}-missing" in refusal(start, key, f"warehouse={bucket}-missing/warehouse")
    error = start(key).error(table(f"{bucket}-missing/lake"))
    assert f"{bucket}-missing" in error and "NoSuchBucket" in error


def test_a_store_that_is_down_is_named(start, store, warehouse):
    with Proxy(store) as gone:
        pass
    error = refusal(start, *gone.settings)
    assert warehouse in error and "refused" in error


def test_statements_fail_while_the_store_is_down_and_work_afterwards(start, proxy, warehouse):
    site = start("s3.timeout=2s")
    site.run(*SALES, "BUILD CUBE c")
    for fault in (OUTAGE, Fault.STALL):
        with proxy.failing(fault):
            assert warehouse in site.error(BY_CITY)
    assert site.routed(BY_CITY) == ("cube", CITIES)


def test_a_build_drops_no_segment_while_its_source_is_down(site, proxy, store, bucket):
    store.put(f"{bucket}/lake/a.csv", b"day,q\n2024-01-01,1\n2024-02-01,2\n")
    site.run(
        table(f"{bucket}/lake", name="sales"),
        "CREATE CUBE c FROM sales DIMENSIONS (day) MEASURES (SUM(q)) PARTITION BY day",
        "BUILD CUBE c",
    )
    before = site.run(SEGMENTS)
    with proxy.failing(Fault.ERROR_503, lambda it: "lake" in it.target):
        assert f"{bucket}/lake" in site.error("BUILD CUBE c")
    assert (site.run(SEGMENTS), site.routed(TOTAL)) == (before, ("cube", [(3,)]))


def test_no_segment_is_dropped_or_removed_because_it_cannot_be_read_just_then(start, shop, proxy):
    before = shop.run(SEGMENTS)
    # A build then needs the lookup's snapshot and the dictionary too.
    shop.run("INSERT INTO stores VALUES (3, 'Bern')", "INSERT INTO sales VALUES (3, 'bob', 16, '2024-04-01')")
    # The store's times are whole seconds.
    past_the_grace = time.monotonic() + 2
    for number, part in enumerate(("_ids-", "/lookup-", "prefix=warehouse/cubes", "/manifest-")):
        uncached = start(SHORT_GRACE, home=f"home-{number}")
        with proxy.failing(OUTAGE, lambda it, part=part: it.method != "PUT" and part in it.target) as spoiled:
            uncached.session.attempt("BUILD CUBE c")
            wait_until(lambda: time.monotonic() > past_the_grace)
            uncached.session.attempt("VACUUM")
        assert spoiled and uncached.run(SEGMENTS)[:3] == before, part
    uncached.run("BUILD CUBE c")
    assert uncached.routed(BY_CITY) == ("cube", [("Bern", 16, 1), *CITIES])
