"""The clients of Thrift. Each logs in, and gives the first value of a query."""

import base64
import ssl

import impala.dbapi
import impala.error
from pyhive import exc, hive
from thrift.Thrift import TException
from thrift.transport.THttpClient import THttpClient
from thrift.transport.TSSLSocket import TSSLSocket
from thrift_sasl import TSaslClientTransport

from harness.server import PROGRAM
from logins import java
from logins.login import PROXY_USER, WHO, Refused, driver, last_line

HTTP = ";transportMode=http;httpPath=cliservice"


def jdbc_url(gateway, login, options=""):
    url = f"jdbc:hive2://{gateway.host}:{gateway.http_port if options == HTTP else gateway.port}/{options}"
    if trusts := login.trusts:
        url += f";ssl=true;sslTrustStore={trusts.java_store};trustStorePassword={trusts.STORE_PASSWORD}"
    return url + (f";{PROXY_USER}={login.acts_as}" if login.acts_as else "")


def _jdbc(options):
    return lambda gateway, login, sql=WHO: java.ask(
        jdbc_url(gateway, login, options), login.name, login.password, sql
    )


def beeline(gateway, login, sql=WHO):
    (script := gateway.home / "script.sql").write_text(f"{sql};\n")
    command = [*java.JAVA, f"-Duser.home={gateway.home}", "org.apache.hive.beeline.BeeLine"]
    command += ["-u", jdbc_url(gateway, login), "-n", login.name, "-p", login.password]
    return last_line([*command, "--silent=true", "--outputformat=csv2", "-f", script])


def cubegate_sql(gateway, login, sql=WHO):
    url = gateway.address + "/"
    url += f";ssl=true;sslTrustStore={login.trusts.certificate}" if login.trusts else ""
    url += f"?{PROXY_USER}={login.acts_as}" if login.acts_as else ""
    command = [PROGRAM, "sql", "-u", url, "-n", login.name, "--format", "csv", "--quiet", "-e", sql]
    return last_line(command, CUBEGATE_PASSWORD=login.password)


def _context(login):
    return login.trusts and ssl.create_default_context(cafile=login.trusts.certificate)


def basic(login):
    return "Basic " + base64.b64encode(f"{login.name}:{login.password}".encode()).decode()


def connect_pyhive(gateway, login):
    settings = {PROXY_USER: login.acts_as} if login.acts_as else {}
    if not login.trusts:
        credentials = {"auth": "CUSTOM", "username": login.name, "password": login.password}
        return hive.connect(gateway.host, gateway.port, configuration=settings, **credentials)
    # PyHive has no option for TLS on the binary port.
    socket = TSSLSocket(gateway.host, gateway.port, ssl_context=_context(login))
    # If it failed within PyHive, a second error would hide the reason.
    socket.open()
    transport = TSaslClientTransport(
        lambda: hive.get_installed_sasl(gateway.host, "PLAIN", username=login.name, password=login.password),
        "PLAIN",
        socket,
    )
    return hive.connect(thrift_transport=transport, configuration=settings)


class _Http(THttpClient):
    def flush(self):
        """Thrift would read the text of a refusal as a reply."""
        super().flush()
        if self.code != 200:
            raise Refused(f"{self.code} {self.read(1000).decode()}")


def _connect_pyhive_http(gateway, login):
    # Its own scheme="https" takes no file of authorities.
    url = f"{'https' if login.trusts else 'http'}://{gateway.host}:{gateway.http_port}/cliservice"
    transport = _Http(url, ssl_context=_context(login))
    transport.setCustomHeaders({"Authorization": basic(login)})
    settings = {PROXY_USER: login.acts_as} if login.acts_as else {}
    return hive.connect(thrift_transport=transport, configuration=settings)


def _impyla(port, **options):
    def connect(gateway, login):
        tls = login.trusts and {
            "use_ssl": True,
            "ca_cert": str(login.trusts.certificate),
            "verify_cert": True,
        }
        credentials = {"auth_mechanism": "PLAIN", "user": login.name, "password": login.password}
        return impala.dbapi.connect(
            gateway.host, getattr(gateway, port), retries=1, **credentials, **options, **(tls or {})
        )

    return driver(connect, *_ERRORS)


_ERRORS = (TException, OSError, exc.Error, impala.error.Error)
pyhive, pyhive_http = driver(connect_pyhive, *_ERRORS), driver(_connect_pyhive_http, *_ERRORS)
pyhive_no_sasl = driver(
    lambda gateway, login: hive.connect(gateway.host, gateway.port, auth="NOSASL", username=login.name),
    *_ERRORS,
)


def is_administrator(gateway, login):
    try:
        pyhive(gateway, login, "VACUUM")
    except Refused as error:
        assert "only an administrator" in str(error)
        return False
    return True


BINARY_CLIENTS = {
    "jdbc": _jdbc(""),
    "jdbc-no-sasl": _jdbc(";auth=noSasl"),
    "pyhive": pyhive,
    "impyla": _impyla("port"),
    "cubegate-sql": cubegate_sql,
}
HTTP_CLIENTS = {
    "jdbc-http": _jdbc(HTTP),
    "pyhive-http": pyhive_http,
    "impyla-http": _impyla("http_port", use_http_transport=True, http_path="cliservice"),
}
