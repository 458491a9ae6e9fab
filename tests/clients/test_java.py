"""beeline and the Hive JDBC driver, from the jars that pyspark ships."""

import importlib.util
import os
import re
import signal
import subprocess
from pathlib import Path

import pytest
from conftest import BY_CITY, ENDLESS, EVERY_TYPE_AND_NULLS, STAR, is_computing, wait_until, was_canceled

JARS = Path(importlib.util.find_spec("pyspark").origin).parent / "jars"
JAVA = [
    "java",
    "-Dfile.encoding=UTF-8",
    "-Dstdout.encoding=UTF-8",
    "-XX:TieredStopAtLevel=1",
    "-cp",
    f"{JARS}/*",
]
ENVIRONMENT = {**os.environ, "LC_ALL": "C.UTF-8"}


def beeline(gateway, lines, url="{address}/"):
    script = gateway.home / "script.sql"
    script.write_text("".join(line + ("\n" if line.startswith("!") else ";\n") for line in lines))
    login = ["-u", "jdbc:hive2://" + url.format(**vars(gateway)), "-n", "ann"]
    # A run in the background inherits an ignored SIGINT, which Java leaves so.
    command = ["env", "--default-signal=INT", *JAVA, f"-Duser.home={gateway.home}"]
    command += ["org.apache.hive.beeline.BeeLine", *login, "--outputformat=csv2", "-f", script]
    streams = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    return subprocess.Popen(command, **streams, env=ENVIRONMENT, encoding="utf-8")


@pytest.mark.parametrize(
    "url",
    [
        "{address}/default",
        "{address}/;auth=noSasl",
        "{host}:{http_port}/;transportMode=http;httpPath=cliservice",
    ],
)
def test_beeline_builds_queries_and_lists_metadata(gateway, url):
    process = beeline(gateway, [*STAR, BY_CITY, "!tables", "!columns stores", "SELECT nope"], url)
    output = process.communicate()[0]
    for expected in [
        "Connected to: Cubegate",
        "  (city) from the source: 2 rows",
        "city,total\nKöln,3.75\n東京,10.00\n",
        ",shop,sales,TABLE,",
        ",shop,stores,city,12,STRING,",
        "column 'nope' not found (line 1, column 8) (state=42S22",
    ]:
        assert expected in output
    assert process.returncode != 0


def test_beeline_cancels_on_ctrl_c(gateway):
    engine, process = gateway.engine_pid("ann"), beeline(gateway, [ENDLESS])
    try:
        wait_until(lambda: is_computing(engine))
        process.send_signal(signal.SIGINT)
        assert "Query was cancelled" in process.communicate(timeout=120)[0]
    finally:
        process.kill()
    assert was_canceled(gateway, "ann")


def test_beeline_gives_settings_and_variables_in_its_url(gateway):
    url = "{address}/?engine.share.level=GROUP#kyuubi.engine.share.level.subdomain=Reports;answer=42"
    process = beeline(gateway, ["SELECT share_level, subdomain, ${answer} FROM system.engine"], url)
    output = process.communicate()[0]
    assert "GROUP,reports,42" in output
    assert "Launching engine" in output


def test_beeline_discovers_whichever_gateway_is_left(zookeeper, join):
    def engine_pid():
        url = f"{zookeeper}/;serviceDiscoveryMode=zooKeeper;zooKeeperNamespace=cubegate"
        output = beeline(gateways[0], ["SELECT pid FROM system.engine"], url).communicate()[0]
        assert re.search(r"pid\n\d+", output), output
        return int(re.search(r"pid\n(\d+)", output)[1])

    gateways = [join(), join()]
    engine = engine_pid()
    # Their nodes stay for a while, so the driver can be sent to the dead.
    for place in [0, 1]:
        gateways[place].process.kill()
        assert engine_pid() == engine
        gateways[place] = join()


def test_jdbc(gateway):
    arguments = [f"jdbc:hive2://{gateway.address}/", BY_CITY, EVERY_TYPE_AND_NULLS, ENDLESS, *STAR]
    command = [*JAVA, Path(__file__).with_name("JdbcCheck.java"), *arguments]
    done = subprocess.run(command, capture_output=True, env=ENVIRONMENT, encoding="utf-8", timeout=300)
    assert done.returncode == 0, done.stderr
    assert dict(line.split(": ", 1) for line in done.stdout.splitlines()) == {
        "totals": "[[Köln, 3.75], [東京, 10.00]]",
        "types": "boolean tinyint smallint int bigint float double decimal string binary date timestamp "
        "array map struct void string 38,10",
        "values": "[true, -128, -32768, 7, 9223372036854775807, 0.1, 1.0E-300, -0.0500000000, it's 倉庫, "
        '[0, -1], 2024-02-29, 2024-02-29 01:02:03.5, [1,null], {"k":1}, {"x":"y"}, null, '
        "0 01:30:00.000000000]",
        "nulls": "[null]",
        "product": "Cubegate",
        "catalogs": "[]",
        "schemas": "[[shop], [system]]",
        "table types": "[[SYSTEM TABLE], [TABLE], [VIEW]]",
        "tables": "[[sales, TABLE]]",
        "columns": "[[store, 4, INT, 10, 0, 1], [price, 3, DECIMAL(10,2), 10, 2, 2]]",
        "functions": "[[sum]]",
        "type info": "true",
        "keys": "[] []",
        "prepared": "[[it's, 2.5]]",
        "passes": "2500 2500",
        "missing": "SQLException 42S02 Table or view not found: shop.nowhere (line 1, column 15)",
        "timeout": "SQLTimeoutException null Query timed out after 1 seconds",
        "cancel": "SQLException 01000 Query was cancelled",
        "valid": "true shop",
    }
