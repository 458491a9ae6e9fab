"""Repeated failures are slowed. A busy machine is slow anyway, so only lower bounds are checked."""

import time
from concurrent.futures import ThreadPoolExecutor

from logins.clients import each_front
from logins.hive_clients import pyhive
from logins.login import WRONG, Login, refusal
from logins.mysql_clients import py_mysql

# Three are free. The fourth waits half a second, and the fifth a whole one.
GUESSES, SECONDS = 5, 1.5


def seconds_to_fail(client, gateway, names, threads=1):
    began = time.monotonic()
    with ThreadPoolExecutor(threads) as pool:
        reasons = list(pool.map(lambda name: refusal(client, gateway, Login(name, "guess")), names))
    assert all(WRONG in it for it in reasons)
    return time.monotonic() - began


@each_front
def test_guessing_is_slowed_even_in_parallel(start, client):
    assert seconds_to_fail(client, start(), ["ann"] * GUESSES, threads=GUESSES) >= SECONDS


def test_the_right_password_waits_its_turn_and_gets_in(start):
    gateway, began = start(), time.monotonic()
    seconds_to_fail(py_mysql, gateway, ["ann"] * (GUESSES - 1))
    assert py_mysql(gateway, Login()) == "ann"
    assert time.monotonic() - began >= SECONDS


def test_other_spellings_of_a_name_gain_nothing(start):
    spellings = ["ann", "Ann", "ANN", " ann", "aNn "]
    assert seconds_to_fail(pyhive, start(authentication="LDAP"), spellings) >= SECONDS


def test_trying_many_names_from_one_address_is_slowed(start):
    assert seconds_to_fail(py_mysql, start(), [f"user{it}" for it in range(32)]) >= SECONDS


def test_trying_many_names_in_parallel_is_slowed(start):
    gateway = start()
    seconds_to_fail(py_mysql, gateway, [f"user{it}" for it in range(30)])
    # One after the other, these would take 0.5 + 1 + 2 seconds.
    assert seconds_to_fail(py_mysql, gateway, ["x", "y", "z"], threads=3) >= SECONDS
