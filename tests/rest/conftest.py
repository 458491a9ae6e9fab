import shutil
from contextlib import ExitStack
from itertools import count

import pytest

from harness.server import Gateway
from logins.people import edit_users
from rest.api import Api
from rest.shops import Shop
from rights.tenants import PASSWORD

USUAL = ("engine.threads=2", "job.engine.enabled=false")
LOGINS = ("authentication=FILE", "server.administrators=root")
BOB_S_SESSIONS = 5

_numbers = count()


@pytest.fixture(scope="package")
def users_file(tmp_path_factory):
    home = tmp_path_factory.mktemp("users")
    for name in ("root", "ann", "bob", "eve"):
        edit_users(home, "add", name, "--group", "staff", password=PASSWORD)
    return home / "users.json"


@pytest.fixture(scope="package")
def launch(tmp_path_factory, users_file):
    """Makes a gateway that knows the users. A later setting wins."""

    def launch(*settings):
        home = tmp_path_factory.mktemp("home")
        shutil.copy(users_file, home)
        return Gateway(home, *USUAL, *LOGINS, *settings)

    return launch


@pytest.fixture
def start(launch):
    """Launches a gateway that ends with the test."""
    with ExitStack() as gateways:
        yield lambda *settings: gateways.enter_context(launch(*settings))


@pytest.fixture(scope="package")
def gateway(launch):
    with launch(f"___bob___.server.limit.connections.per.user={BOB_S_SESSIONS}") as started:
        yield started


def _user(name):
    @pytest.fixture(name=name)
    def user(gateway):
        """Whatever session a test leaves open is closed."""
        api = Api(gateway, name)
        yield api
        for session in api.get("sessions"):
            api.send("DELETE", f"sessions/{session['identifier']}")

    return user


root, ann, bob, eve = map(_user, ("root", "ann", "bob", "eve"))


@pytest.fixture
def shop(ann):
    """ann's, for this test alone."""
    made = Shop(ann, f"shop{next(_numbers)}")
    yield made
    ann.run(f"DROP DATABASE {made.name} CASCADE")
