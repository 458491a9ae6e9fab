"""Users and groups from a real slapd."""

import pytest

from harness.slapd import SUFFIX, Slapd
from logins.clients import FRONTS
from logins.hive_clients import is_administrator, pyhive, pyhive_http
from logins.login import WRONG, Login, refusal
from logins.people import CAPITAL_NAME, LDIF, ODD_NAME, ODD_PASSWORD, PASSWORDS, READER_PASSWORD

UNAVAILABLE = "LDAP cannot be asked"
ENGINE = "SELECT concat(owner, ' ', id) FROM system.engine"


@pytest.fixture
def start_ldap(start):
    return lambda *settings, **options: start(*settings, authentication="LDAP", **options)


@pytest.fixture(scope="module")
def gateway(launch):
    with launch("server.administrators=@admins,@guests", authentication="LDAP") as started:
        yield started


def binds(slapd):
    return [line for line in slapd.log().splitlines() if " BIND " in line and "mech=SIMPLE" in line]


@pytest.mark.parametrize("url", ["tls_url", "url"], ids=["ldaps", "starttls"])
def test_passwords_reach_ldap_only_by_tls(start_ldap, slapd, url):
    earlier = len(binds(slapd))
    gateway = start_ldap(f"authentication.ldap.url={getattr(slapd, url)}")
    assert pyhive(gateway, Login()) == "ann"
    assert WRONG in refusal(pyhive, gateway, Login("ann", "guess"))
    seen = binds(slapd)[earlier:]
    # The last word is the strength of the connection's cipher.
    assert any("uid=ann" in it for it in seen) and not any(it.endswith(" ssf=0") for it in seen)


@pytest.mark.parametrize("url", ["tls_url", "url"], ids=["ldaps", "starttls"])
def test_an_untrusted_server_gets_no_password(start_ldap, slapd, other_authority, url):
    earlier, trust = binds(slapd), f"ssl.trusted.certificates={other_authority.certificate}"
    gateway = start_ldap(f"authentication.ldap.url={getattr(slapd, url)}", trust)
    assert UNAVAILABLE in refusal(pyhive, gateway, Login())
    assert "UnknownIssuer" in (gateway.home / "gateway.log").read_text()
    assert binds(slapd) == earlier


def test_a_server_with_the_certificate_of_another_host_gets_no_password(start_ldap, authority, tmp_path):
    with Slapd(tmp_path, LDIF, authority.issue("other-slapd", "DNS:elsewhere.invalid")) as slapd:
        for url in [slapd.url, slapd.tls_url]:
            assert UNAVAILABLE in refusal(pyhive, start_ldap(f"authentication.ldap.url={url}"), Login())
        assert not binds(slapd)


def test_a_server_without_tls_is_used_only_if_the_operator_says_so(start_ldap, tmp_path):
    with Slapd(tmp_path, LDIF) as slapd:
        url = f"authentication.ldap.url={slapd.url}"
        assert UNAVAILABLE in refusal(pyhive, start_ldap(url), Login())
        assert not binds(slapd)
        assert pyhive(start_ldap(url, "authentication.ldap.starttls=false"), Login()) == "ann"
        assert binds(slapd)[-1].endswith(" ssf=0")


def test_groups_make_administrators(gateway):
    assert not is_administrator(gateway, Login("ann"))
    for login in [Login("eve"), Login(ODD_NAME, ODD_PASSWORD), Login(CAPITAL_NAME.lower(), ODD_PASSWORD)]:
        assert is_administrator(gateway, login)


def test_a_group_shares_an_engine(start_ldap):
    gateway = start_ldap("engine.share.level=GROUP")
    ann, bob, eve = (pyhive(gateway, Login(name), ENGINE) for name in PASSWORDS)
    assert ann == bob and ann.startswith("finance ") and eve.startswith("admins ")


def test_the_group_filter_keeps_others_out(start_ldap):
    gateway = start_ldap("authentication.ldap.groupFilter=nobody,finance")
    assert pyhive(gateway, Login("ann")) == "ann"
    assert WRONG in refusal(pyhive, gateway, Login("eve"))


@pytest.mark.parametrize(
    "name", ["*", "an*", "a)(uid=*", "ann)(uid=*", "ann)", r"\61nn", "ann\\", f"uid=ann,ou=people,{SUFFIX}"]
)
def test_filter_syntax_in_a_name_finds_nobody(gateway, name):
    assert WRONG in refusal(pyhive, gateway, Login(name, PASSWORDS["ann"]))


def test_a_real_name_may_have_filter_syntax(gateway):
    assert pyhive(gateway, Login(ODD_NAME, ODD_PASSWORD)) == ODD_NAME


def test_any_spelling_logs_in_as_the_entrys_own(start_ldap, authority):
    gateway = start_ldap(tls=True)
    for client in FRONTS.values():
        assert client(gateway, Login("ANN", PASSWORDS["ann"], authority)) == "ann"
        assert client(gateway, Login(" mckay ", ODD_PASSWORD, authority)) == CAPITAL_NAME


def test_an_empty_password_is_not_taken_for_an_anonymous_bind(gateway):
    # Unlike the clients of SASL, this one sends it as it is.
    assert WRONG in refusal(pyhive_http, gateway, Login("bob", ""))


def test_a_wrong_password_for_searches_is_the_operators_fault_and_is_not_shown(start_ldap):
    gateway = start_ldap(f"authentication.ldap.bindpw=not-{READER_PASSWORD}")
    assert UNAVAILABLE in refusal(pyhive, gateway, Login())
    log = (gateway.home / "gateway.log").read_text()
    assert "invalidCredentials" in log and READER_PASSWORD not in log


def test_logins_fail_while_the_server_is_down_and_then_work_again(start_ldap, authority, tmp_path):
    with Slapd(tmp_path, LDIF, authority.issue("brief-slapd")) as slapd:
        gateway = start_ldap(f"authentication.ldap.url={slapd.tls_url}", "authentication.cache.time=1h")
        assert pyhive(gateway, Login("ann")) == "ann"
        slapd.stop()
        assert UNAVAILABLE in refusal(pyhive, gateway, Login("bob"))
        assert refusal(pyhive_http, gateway, Login("bob")).startswith(f"503 {UNAVAILABLE}")
        # What is remembered lets only the same password in.
        assert pyhive(gateway, Login("ann")) == "ann"
        assert UNAVAILABLE in refusal(pyhive, gateway, Login("ann", "guess"))
        slapd.start()
        assert pyhive(gateway, Login("bob")) == "bob"


def test_a_gateway_does_not_start_without_an_address(start_ldap):
    with pytest.raises(RuntimeError, match="LDAP needs authentication.ldap.url"):
        start_ldap("authentication.ldap.url=")


def test_no_second_name_and_no_group_of_the_same_name_makes_an_administrator(start_ldap, authority, tmp_path):
    def person(name, *others):
        names = "".join(f"uid: {it}\n" for it in (name, *others))
        classes = "objectClass: account\nobjectClass: simpleSecurityObject"
        return f"dn: uid={name},ou=people,{SUFFIX}\n{classes}\n{names}userPassword: {ODD_PASSWORD}\n"

    def group(place, name, *others):
        names = "".join(f"cn: {it}\n" for it in (name, *others))
        member = f"member: uid=zed,ou=people,{SUFFIX}"
        return f"dn: cn={name},{place},{SUFFIX}\nobjectClass: groupOfNames\n{names}{member}\n"

    club = f"dn: ou=club,ou=groups,{SUFFIX}\nobjectClass: organizationalUnit\nou: club\n"
    groups = [club, group("ou=club,ou=groups", "admins"), group("ou=groups", "chess", "admins")]
    entries = "\n".join([LDIF, person("zed", "ann", "boss"), *groups])
    with Slapd(tmp_path, entries, authority.issue("tricky-slapd")) as slapd:
        usual = (f"authentication.ldap.url={slapd.tls_url}", "server.administrators=ann,boss,@admins")
        gateway = start_ldap(*usual)
        for name in ("zed", "boss"):
            assert pyhive(gateway, Login(name, ODD_PASSWORD)) == "zed"
            assert not is_administrator(gateway, Login(name, ODD_PASSWORD))
        assert is_administrator(gateway, Login("eve"))
        wide = start_ldap(*usual, f"authentication.ldap.groupBaseDN={SUFFIX}")
        assert not is_administrator(wide, Login("zed", ODD_PASSWORD))
