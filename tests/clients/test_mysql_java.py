"""The MariaDB JDBC driver, from Debian's package."""

import os
import subprocess
from pathlib import Path

import pytest
from conftest import BY_CITY, ENDLESS, EVERY_TYPE_AND_NULLS, STAR

DRIVER = "/usr/share/java/mariadb-java-client.jar"
JAVA = ["java", "-Dfile.encoding=UTF-8", "-Dstdout.encoding=UTF-8", "-XX:TieredStopAtLevel=1"]
ENVIRONMENT = {**os.environ, "LC_ALL": "C.UTF-8"}


@pytest.fixture(scope="module")
def classes(tmp_path_factory):
    folder = tmp_path_factory.mktemp("classes")
    sources = [Path(__file__).with_name(it) for it in ["JdbcCheck.java", "MariaDbCheck.java"]]
    subprocess.run(["javac", "-encoding", "UTF-8", "-d", folder, *sources], check=True)
    return folder


@pytest.mark.parametrize("options", ["useServerPrepStmts=false", "useServerPrepStmts=true"])
def test_jdbc(gateway, classes, options):
    url = f"jdbc:mariadb://{gateway.host}:{gateway.mysql_port}/default?{options}"
    command = [*JAVA, "-cp", f"{DRIVER}:{classes}", "MariaDbCheck"]
    command += [url, BY_CITY, EVERY_TYPE_AND_NULLS, ENDLESS, *STAR]
    done = subprocess.run(command, capture_output=True, env=ENVIRONMENT, encoding="utf-8", timeout=300)
    assert done.returncode == 0, done.stderr
    assert dict(line.split(": ", 1) for line in done.stdout.splitlines()) == {
        "totals": "[[Köln, 3.75], [東京, 10.00]]",
        "first": "[[Köln]]",
        "types": "BIT TINYINT SMALLINT INTEGER BIGINT REAL DOUBLE DECIMAL DATE TIMESTAMP 38,10",
        "values": "[true, -128, -32768, 7, 9223372036854775807, 0.1, 1.0E-300, -0.0500000000, it's 倉庫, "
        '[0, -1], 2024-02-29, 2024-02-29 01:02:03.5, [1,null], {"k":1}, {"x":"y"}, null, '
        "0 01:30:00.000000000]",
        "nulls": "[null]",
        "product": "MySQL 8",
        "catalogs": "true",
        "tables": "[[sales, TABLE]]",
        "columns": "[[store, 4, INT, 10, 0, 1], [price, 3, DECIMAL, 10, 2, 2]]",
        "keys": "[] [] [] []",
        "prepared": "[[7, 2], [8, 1], [9, 0]]",
        "batch": "[1, 1, 1] [[7, 0.07], [8, 0.08], [9, 0.09]]",
        "long rows": str([2**24 - 7, 2**24 + 5]),
        "late error": "1365",
        "escapes": "[[Ö, 2024-02-29, 2024-02-29 01:02:03]]",
        "missing": "1146 42S02",
        "cancel": "1317 70100",
        "timeout": "1317 70100",
        "valid": "true shop",
    }
