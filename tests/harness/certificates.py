"""Certificates for servers on loopback, made with openssl."""

import subprocess
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path


@dataclass
class Identity:
    certificate: Path
    key: Path


class Authority:
    STORE_PASSWORD = "changeit"

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._own = self._make(folder.name, ["basicConstraints=critical,CA:TRUE", "keyUsage=keyCertSign"])
        self.certificate = self._own.certificate

    def issue(self, name: str, hosts: str = "IP:127.0.0.1,DNS:localhost") -> Identity:
        signer = ["-CA", str(self.certificate), "-CAkey", str(self._own.key)]
        return self._make(name, ["basicConstraints=CA:FALSE", f"subjectAltName={hosts}"], *signer)

    @cached_property
    def java_store(self) -> Path:
        """Hive's JDBC driver reads no PEM."""
        store = self._folder / "trust.p12"
        command = ["keytool", "-importcert", "-noprompt", "-file", str(self.certificate)]
        command += ["-keystore", str(store), "-storepass", self.STORE_PASSWORD]
        subprocess.run(command, check=True, capture_output=True)
        return store

    def _make(self, name: str, extensions: list[str], *signer: str) -> Identity:
        made = Identity(self._folder / f"{name}.pem", self._folder / f"{name}.key")
        command = ["openssl", "req", "-x509", "-days", "2", "-subj", f"/CN={name}", *signer]
        command += ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes"]
        command += ["-out", str(made.certificate), "-keyout", str(made.key)]
        command += [part for it in extensions for part in ("-addext", it)]
        subprocess.run(command, check=True, capture_output=True)
        return made
