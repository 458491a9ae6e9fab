"""`s3.listing.lifetime`, by what the store is asked for and what queries miss."""

import pytest

from s3.objects import OUTAGE, table
from upkeep.site import wait_until

TOTAL = "SELECT SUM(q) FROM t"
NOTE = "Listings from S3 may be up to"


@pytest.fixture
def lake(start, store, bucket):
    """Starts a gateway, with a built cube on a table that has q = 1."""

    def started(*settings):
        store.put(f"{bucket}/lake/1.csv", b"city,q\nOslo,1\n")
        site = start(*settings)
        site.run(table(f"{bucket}/lake"), "CREATE CUBE c FROM t DIMENSIONS (city) MEASURES (SUM(q))")
        site.run("BUILD CUBE c", TOTAL)
        return site

    return started


@pytest.fixture
def add(store, bucket):
    return lambda q: store.put(f"{bucket}/lake/{q}.csv", f"city,q\nRome,{q}\n".encode())


def requests_of_10_queries(site, proxy, part):
    proxy.requests.clear()
    assert [site.value(TOTAL) for _ in range(10)] == [1] * 10
    return sum(part in it.target for it in proxy.requests)


def test_by_default_each_query_looks(lake, add, proxy):
    site = lake()
    for part in ("prefix=lake", "/catalog/0"):
        assert requests_of_10_queries(site, proxy, part) >= 10
    assert NOTE not in str(site.run(f"EXPLAIN {TOTAL}"))
    assert "s3.listing.lifetime" in site.error("SET s3.listing.lifetime = PT30S")
    add(2)
    assert site.routed(TOTAL) == ("hybrid", [(3,)])


def test_with_a_lifetime_only_other_statements_look(lake, add, proxy):
    site = lake("___tester___.s3.listing.lifetime=PT2M")
    # An engine's chores ask for other things now and then, so only an outage shows that a query needs none.
    with proxy.failing(OUTAGE):
        assert requests_of_10_queries(site, proxy, "lake") == 0
    add(2)
    assert site.routed(TOTAL) == ("cube", [(1,)])
    assert site.gateway.run(TOTAL, user="ann")[0].rows == [(3,)]
    assert site.run("REFRESH TABLE t", TOTAL) == [(3,)]
    add(4)
    site.run("CREATE TABLE copied AS SELECT * FROM t")
    assert (site.value("SELECT SUM(q) FROM copied"), site.value(TOTAL)) == (7, 7)
    add(8)
    site.run("BUILD CUBE c")
    assert site.routed(TOTAL) == ("cube", [(15,)])

    site.gateway.run("INSERT INTO copied VALUES ('Bern', 16)", user="ann")
    assert site.run("INSERT INTO copied VALUES ('Bern', 32)", "SELECT SUM(q) FROM copied") == [(55,)]


def test_it_ends_after_a_quarter_of_the_grace_at_the_latest(lake, add):
    site = lake("s3.listing.lifetime=PT1H", "cleanup.grace=4s")
    assert f"{NOTE} 1s old" in str(site.run(f"EXPLAIN {TOTAL}"))
    add(2)
    site.gateway.run("CREATE TABLE theirs (n INT)", user="ann")
    wait_until(lambda: site.value(TOTAL) == 3 and not site.session.attempt("SELECT * FROM theirs").error)


def test_an_overwritten_object_is_not_read_as_it_was_listed(lake, store, bucket):
    site = lake("s3.listing.lifetime=PT2M")
    store.put(f"{bucket}/lake/1.csv", b"city,q\nOslo,1234567890\n")
    assert "run the query again" in site.error("SELECT * FROM t")
    assert site.run("SELECT * FROM t") == [("Oslo", 1234567890)]
