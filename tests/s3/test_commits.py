"""Each commit counts once, whoever else commits and whatever the network loses."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from harness.s3 import Fault
from s3.objects import OUTAGE, is_commit
from upkeep.site import wait_until

ROWS = "SELECT n FROM t ORDER BY n"
UNCERTAIN = "check whether the statement took effect"


@pytest.fixture
def site(site):
    site.run("CREATE TABLE t (n INT)")
    return site


def test_two_engines_that_race_lose_nothing(start, site, proxy):
    rivals = [site, start(home="other")]

    def insert(rival, numbers):
        rival.run(*(f"INSERT INTO t VALUES ({n})" for n in numbers))

    with ThreadPoolExecutor() as pool:
        with proxy.failing(Fault.STALL, is_commit) as held:
            inserts = pool.map(insert, rivals, [range(4), range(4, 8)])
            wait_until(lambda: len(held) == 2)
        list(inserts)
    assert held[0] == held[1]
    for it in (*rivals, start(home="newcomer")):
        assert it.column(ROWS) == list(range(8))


def test_the_loser_of_a_race_checks_its_statement_again(start, site, proxy):
    rival = start(home="other")
    with ThreadPoolExecutor() as pool, proxy.failing(Fault.STALL, is_commit, times=1) as held:
        refusal = pool.submit(site.error, "CREATE TABLE u (mine INT)")
        wait_until(lambda: held)
        rival.run("CREATE TABLE u (theirs INT)")
    assert "already exists" in refusal.result()
    assert site.run("SELECT theirs FROM u") == []


def test_an_insert_counts_once_if_its_commit_or_the_answer_is_lost(start, site, proxy):
    faults = [it for it in Fault if it not in (Fault.ERROR_403, Fault.STALL, Fault.IGNORE_CONDITION)]
    for n, fault in enumerate(faults):
        with proxy.failing(fault, is_commit, times=1) as spoiled:
            site.run(f"INSERT INTO t VALUES ({n})")
        assert spoiled and site.column(ROWS) == list(range(n + 1)), fault
    assert start(home="other").column(ROWS) == list(range(len(faults)))


def test_a_commit_that_never_gets_an_answer_is_read_back(site, proxy):
    with proxy.failing(Fault.ERROR_500_AFTERWARDS, is_commit) as spoiled:
        site.run("INSERT INTO t VALUES (1)")
    assert spoiled == [spoiled[0]] * 6
    assert site.column(ROWS) == [1]


@pytest.mark.parametrize("fault, rows", [(Fault.DROP_ANSWER, [1]), (Fault.DROP_REQUEST, [])])
def test_a_commit_that_cannot_be_read_back_is_whole_or_not_there(site, proxy, fault, rows):
    with (
        proxy.failing(fault, is_commit, times=1) as lost,
        proxy.failing(OUTAGE, lambda it: lost and it.target == lost[0].target),
    ):
        assert UNCERTAIN in site.error("INSERT INTO t VALUES (1)")
    assert site.column(ROWS) == rows
    site.run("INSERT INTO t VALUES (2)")
    assert site.column(ROWS) == [*rows, 2]


def test_a_commit_that_arrives_after_the_timeout_finds_its_files(start, proxy):
    site = start("s3.timeout=2s")
    site.run("CREATE TABLE t (n INT)")
    with proxy.failing(Fault.STALL, is_commit):
        assert UNCERTAIN in site.error("INSERT INTO t VALUES (1)")
    wait_until(lambda: site.column(ROWS))
    assert site.column(ROWS) == [1]
