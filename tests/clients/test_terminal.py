"""`cubegate sql` at a terminal."""

import os

import pexpect
from conftest import ENDLESS, is_computing, wait_until, was_canceled


def prompt(gateway):
    program, *arguments = gateway.client("ann")
    environment = {**os.environ, "CUBEGATE_HOME": str(gateway.home), "TERM": "xterm"}
    terminal = pexpect.spawn(program, arguments, env=environment, encoding="utf-8", timeout=120)
    terminal.expect_exact("cubegate> ")
    return terminal


def enter(terminal, keys, *expected):
    terminal.send(keys)
    for text in [*expected, "cubegate> "]:
        terminal.expect_exact(text)


def test_editing_and_history(gateway):
    terminal = prompt(gateway)
    terminal.send("ELECT 6 *\x01S\r")
    terminal.expect_exact("-> ")
    enter(terminal, "7 AS answer;\r", "|     42 |", "1 row (")
    enter(terminal, "SELECT nope;\r", "Error: column 'nope' not found")
    terminal.send("quit\r")
    terminal.expect(pexpect.EOF)

    terminal = prompt(gateway)
    enter(terminal, "\x10\x10\r", "|     42 |")
    terminal.sendeof()
    terminal.expect(pexpect.EOF)
    assert terminal.wait() == 0


def test_ctrl_c_cancels_and_the_session_goes_on(gateway):
    terminal, engine = prompt(gateway), gateway.engine_pid("ann")
    enter(terminal, "USE system;\r", "Done (")
    terminal.send(f"{ENDLESS};\r")
    wait_until(lambda: is_computing(engine))
    enter(terminal, "\x03", "Error: the statement was canceled")
    assert was_canceled(gateway, "ann")
    enter(terminal, "SELECT upper(current_database());\r", "SYSTEM")
    terminal.close()


def test_a_build_shows_its_progress(gateway):
    gateway.run("CREATE TABLE t AS SELECT 1 AS a", "CREATE CUBE c FROM t DIMENSIONS (a)")
    terminal = prompt(gateway)
    terminal.send("BUILD CUBE c;\r")
    terminal.expect(r"\[[=> ]{24}\] +\d+%")
    terminal.expect_exact("The build of cube default.c is done")
    terminal.close()
