"""The same users in a file and in LDAP."""

import subprocess

from harness.server import PROGRAM
from harness.slapd import SUFFIX

# The colon also separates the name in HTTP's Basic.
PASSWORDS = {"ann": "ann:s-own-1", "bob": "bob:s-own-2", "eve": "eve:s-own-3"}
GROUPS = {"ann": "finance", "bob": "finance", "eve": "admins"}
READER, READER_PASSWORD = f"cn=reader,{SUFFIX}", "for-searches-only"


def cubegate_user(home, *arguments, password=None):
    command = [PROGRAM, "user", "--home", home, *arguments]
    command += [] if password is None else ["--password-stdin"]
    return subprocess.run(command, input=password or "", capture_output=True, encoding="utf-8", timeout=120)


def edit_users(home, *arguments, password=None):
    done = cubegate_user(home, *arguments, password=password)
    assert done.returncode == 0, done.stderr
    return done.stdout


def _dn(name):
    return f"uid={name},ou=people,{SUFFIX}"


def _person(name, password):
    classes = "objectClass: account\nobjectClass: simpleSecurityObject"
    return f"dn: {_dn(name)}\n{classes}\nuid: {name}\nuserPassword: {password}\n"


# Only LDAP has these.
ODD_NAME, CAPITAL_NAME, ODD_PASSWORD = "o(d)d*", "McKay", "for the odd ones"

# Each group lists its members in another of the three usual ways.
LDIF = "\n".join(
    [
        f"dn: {READER}\nobjectClass: person\ncn: reader\nsn: reader\nuserPassword: {READER_PASSWORD}\n",
        *(
            f"dn: ou={it},{SUFFIX}\nobjectClass: organizationalUnit\nou: {it}\n"
            for it in ("people", "groups")
        ),
        *(_person(*it) for it in PASSWORDS.items()),
        *(_person(it, ODD_PASSWORD) for it in (ODD_NAME, CAPITAL_NAME)),
        f"dn: cn=finance,ou=groups,{SUFFIX}\nobjectClass: groupOfNames\ncn: finance\n"
        f"member: {_dn('ann')}\nmember: {_dn('bob')}\n",
        f"dn: cn=admins,ou=groups,{SUFFIX}\nobjectClass: groupOfUniqueNames\ncn: admins\n"
        f"uniqueMember: {_dn('eve')}\n",
        f"dn: cn=guests,ou=groups,{SUFFIX}\nobjectClass: posixGroup\ncn: guests\ngidNumber: 5000\n"
        f"memberUid: {ODD_NAME}\nmemberUid: {CAPITAL_NAME}\n",
    ]
)


def ldap_settings(url, authority):
    return [
        f"authentication.ldap.url={url}",
        f"authentication.ldap.binddn={READER}",
        f"authentication.ldap.bindpw={READER_PASSWORD}",
        f"authentication.ldap.baseDN=ou=people,{SUFFIX}",
        f"authentication.ldap.groupBaseDN=ou=groups,{SUFFIX}",
        f"ssl.trusted.certificates={authority.certificate}",
    ]
