import shutil
import subprocess
from contextlib import ExitStack

import pytest
from playwright.sync_api import expect, sync_playwright

from console.browser import PASSWORD, Console
from harness.server import PROGRAM, Gateway

PATIENCE = 30_000
OFFLINE = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]


@pytest.fixture(scope="package")
def browser():
    chromium = shutil.which("chromium")
    assert chromium, "chromium is not on PATH"
    expect.set_options(timeout=PATIENCE)
    with (
        sync_playwright() as playwright,
        playwright.chromium.launch(executable_path=chromium, args=OFFLINE) as it,
    ):
        yield it


@pytest.fixture(scope="package")
def home(tmp_path_factory):
    return tmp_path_factory.mktemp("home")


@pytest.fixture(scope="package")
def manage_user(home):
    def manage(*arguments):
        subprocess.run([PROGRAM, "user", "--home", home, *arguments], input=PASSWORD, text=True, check=True)

    return manage


@pytest.fixture(scope="package")
def add_user(manage_user):
    return lambda name: manage_user("add", name, "--password-stdin") or name


@pytest.fixture(scope="package")
def gateway(home, add_user):
    """The tests share it, each with databases of its own. `tester` is the administrator."""
    add_user("tester")
    with Gateway(home, "authentication=FILE", "server.administrators=tester", "engine.threads=2") as started:
        started.password = PASSWORD
        yield started


@pytest.fixture
def open_console(browser, gateway):
    consoles = []

    def open_one(user=None, port=gateway.http_port):
        # Far from UTC, so that a range on the browser's clock would show.
        context = contexts.enter_context(browser.new_context(timezone_id="America/Los_Angeles"))
        context.set_default_timeout(PATIENCE)
        consoles.append(console := Console(context.new_page(), port))
        if user:
            console.log_in(user)
        return console

    with ExitStack() as contexts:
        yield open_one
        for console in consoles:
            console.page.goto("about:blank")
    assert [fault for console in consoles for fault in console.faults] == []


@pytest.fixture
def console(open_console):
    return open_console("tester")
