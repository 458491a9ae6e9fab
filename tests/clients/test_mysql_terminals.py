"""The command-line clients of MariaDB and of MySQL 9."""

import os
import subprocess
from pathlib import Path

import pexpect
import pytest
from conftest import BY_CITY, ENDLESS, STAR, is_computing, wait_until, was_canceled

from harness import mariadb

# Where tests/setup.sh installs it.
MYSQL_9 = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "cubegate/mysql9/bin/mysql"
ENVIRONMENT = {**os.environ, "LC_ALL": "C.UTF-8", "TERM": "xterm", "MYSQL_HISTFILE": os.devnull}
PROMPT = "ready> "

each_program = pytest.mark.parametrize("program", ["mariadb", str(MYSQL_9)], ids=["mariadb", "mysql"])


def arguments(gateway, *options, user="ann"):
    return mariadb.client(gateway.mysql_port, user, "--password=any", *options)[1:]


def batch(program, gateway, statements, *options, user="ann"):
    command = [program, *arguments(gateway, *options, user=user)]
    script = "".join(f"{it};\n" for it in statements)
    return subprocess.run(
        command, input=script, capture_output=True, env=ENVIRONMENT, encoding="utf-8", timeout=120
    )


def prompt(program, gateway, *options):
    options = arguments(gateway, f"--prompt={PROMPT}", *options)
    terminal = pexpect.spawn(program, options, env=ENVIRONMENT, encoding="utf-8", timeout=120)
    terminal.expect_exact(PROMPT)
    assert "-Cubegate" in terminal.before and "ERROR" not in terminal.before
    return terminal


def enter(terminal, keys):
    """Gives what is shown before the next prompt."""
    terminal.send(keys)
    # A prompt that is drawn again while editing has no new line before it.
    terminal.expect(rf"\n[^\n]*{PROMPT}")
    return terminal.before


@each_program
def test_builds_browses_and_queries_a_cube(gateway, program):
    done = batch(
        program, gateway, [*STAR, BY_CITY, "SHOW TABLES", "DESCRIBE sales", "SELECT nope", "SELECT 1"]
    )
    assert done.stdout.endswith(
        "city\ttotal\nKöln\t3.75\n東京\t10.00\n"
        "Tables_in_shop\nsales\nstores\n"
        "Field\tType\tNull\tKey\tDefault\tExtra\n"
        "store\tint\tYES\t\tNULL\t\nprice\tdecimal(10,2)\tYES\t\tNULL\t\n"
    ), done.stderr
    assert "ERROR 1054 (42S22)" in done.stderr
    assert done.returncode == 1


@each_program
def test_shows_status_and_completes_names(shop, program):
    with prompt(program, shop) as terminal:
        assert "Database changed" in enter(terminal, "use shop\r")
        # The client knows this column only from the server's field list.
        shown = enter(terminal, "SELECT pric\t FROM sales WHERE store = 2;\r")
        assert "| 10.00 |" in shown and "1 row in set" in shown
        status = " ".join(enter(terminal, "status\r").split())
        for expected in ["database: shop", "user: ann@", "Server characterset: utf8mb4", "Uptime:"]:
            assert expected in status
        assert "ERROR" not in status


@each_program
def test_ctrl_c_cancels_and_the_session_goes_on(gateway, program):
    engine = gateway.engine_pid("ann")
    with prompt(program, gateway, "--database=system") as terminal:
        terminal.send(f"{ENDLESS};\r")
        wait_until(lambda: is_computing(engine))
        assert "ERROR 1317 (70100)" in enter(terminal, "\x03")
        assert was_canceled(gateway, "ann")
        shown = enter(terminal, "SELECT upper(DATABASE());\r")
        assert "SYSTEM" in shown and "reconnect" not in shown


@each_program
def test_reads_several_results_of_one_request(shop, program):
    done = batch(program, shop, ["SELECT 1 AS a; SET @@autocommit = 1; SELECT 2 AS b//"], "--delimiter=//")
    assert done.stdout == "a\n1\nb\n2\n", done.stderr


@each_program
@pytest.mark.parametrize(
    "option", ["--default-auth=caching_sha2_password", "--default-auth=mysql_native_password", "--compress"]
)
def test_logs_in_whatever_it_prefers(shop, program, option):
    done = batch(program, shop, ["SELECT DATABASE() AS a"], "--database=shop", option)
    assert done.stdout == "a\nshop\n", done.stderr


def test_mysql_9_logs_in_without_its_plugins(shop, tmp_path):
    done = batch(MYSQL_9, shop, ["SELECT 1 AS a"], f"--plugin-dir={tmp_path}")
    assert done.stdout == "a\n1\n", done.stderr


@each_program
def test_picks_its_engine_in_the_user_name(shop, program):
    user = "ann?engine.share.level=GROUP;engine.share.level.subdomain=bi"
    done = batch(program, shop, ["SELECT share_level, subdomain FROM system.engine"], user=user)
    assert done.stdout == "share_level\tsubdomain\nGROUP\tbi\n", done.stderr
