"""A real OpenLDAP server."""

import os
import subprocess
from pathlib import Path

from harness.certificates import Identity
from harness.daemon import Daemon, free_ports

# Where tests/setup.sh unpacks it.
_ROOT = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "cubegate/slapd"
SUFFIX = "dc=example,dc=org"


class Slapd(Daemon):
    """On free loopback ports, with the LDIF `entries` below SUFFIX. Reading them needs a bind."""

    def __init__(self, folder: Path, entries: str, identity: Identity | None = None) -> None:
        self._folder, self._ports = folder, free_ports(2)
        self.url, self.tls_url = f"ldap://127.0.0.1:{self._ports[0]}", f"ldaps://127.0.0.1:{self._ports[1]}"
        self._urls = f"{self.url} {self.tls_url}" if identity else self.url
        libraries = ":".join(str(it.parent) for it in _ROOT.glob("usr/lib/*/libslapi*"))
        self._environment = {**os.environ, "LD_LIBRARY_PATH": libraries}

        lines = [f"include {_ROOT}/etc/ldap/schema/{it}.schema" for it in ("core", "cosine", "nis")]
        if identity:
            lines += [f"TLSCertificateFile {identity.certificate}", f"TLSCertificateKeyFile {identity.key}"]
        lines += [
            # As in Active Directory, a bind with a name and no password succeeds.
            "allow bind_anon_dn",
            f"modulepath {_ROOT}/usr/lib/ldap",
            "moduleload back_mdb",
            "database mdb",
            "dbnosync",
            f"suffix {SUFFIX}",
            f"directory {folder}",
            "access to attrs=userPassword by * auth",
            "access to * by users read",
        ]
        folder.mkdir(parents=True, exist_ok=True)
        (folder / "slapd.conf").write_text("\n".join(lines) + "\n")
        top = f"dn: {SUFFIX}\nobjectClass: domain\ndc: example\n\n"
        subprocess.run(
            self._command("slapadd"), input=(top + entries).encode(), env=self._environment, check=True
        )
        self.start()

    def _command(self, program: str) -> list[str]:
        return [str(_ROOT / "usr/sbin" / program), "-f", str(self._folder / "slapd.conf")]

    def start(self) -> None:
        """Also after `stop`, on the same ports."""
        log = self._folder / "log"
        # Any debug level keeps it in the foreground.
        command = [*self._command("slapd"), "-h", self._urls, "-d", "stats"]
        with log.open("a") as output:
            self.process = subprocess.Popen(command, stderr=output, env=self._environment)
        self._await_port(self._ports[0], log, lambda _: True)

    def log(self) -> str:
        """It has a line for each bind and search."""
        return (self._folder / "log").read_text()
