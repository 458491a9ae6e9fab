import shutil
from contextlib import ExitStack

import pytest

from harness.certificates import Authority
from harness.server import Gateway
from harness.slapd import Slapd
from logins import java
from logins.people import GROUPS, LDIF, PASSWORDS, edit_users, ldap_settings


@pytest.fixture(scope="session")
def authority(tmp_path_factory):
    return Authority(tmp_path_factory.mktemp("authority"))


@pytest.fixture(scope="session")
def other_authority(tmp_path_factory):
    return Authority(tmp_path_factory.mktemp("other"))


@pytest.fixture(scope="session")
def slapd(tmp_path_factory, authority):
    with Slapd(tmp_path_factory.mktemp("slapd"), LDIF, authority.issue("slapd")) as started:
        yield started


@pytest.fixture(scope="session")
def users_file(tmp_path_factory):
    home = tmp_path_factory.mktemp("users")
    for name, password in PASSWORDS.items():
        edit_users(home, "add", name, "--group", GROUPS[name], password=password)
    return home / "users.json"


@pytest.fixture(scope="session", autouse=True)
def _end_java():
    yield
    java.end()


@pytest.fixture(scope="session")
def launch(request, tmp_path_factory, authority, users_file):
    """Makes a gateway that knows the people. A later setting wins."""
    identity = authority.issue("gateway")

    def launch(*settings, authentication="FILE", tls=False, home=None):
        if not home:
            home = tmp_path_factory.mktemp("home")
            shutil.copy(users_file, home)
        usual = [f"authentication={authentication}", "job.engine.enabled=false"]
        if authentication == "LDAP":
            usual += ldap_settings(request.getfixturevalue("slapd").tls_url, authority)
        if tls:
            usual += [f"frontend.ssl.certificate={identity.certificate}", f"frontend.ssl.key={identity.key}"]
        return Gateway(home, *usual, *settings)

    return launch


@pytest.fixture
def start(launch):
    """Launches a gateway that ends with the test."""
    with ExitStack() as gateways:
        yield lambda *settings, **options: gateways.enter_context(launch(*settings, **options))
