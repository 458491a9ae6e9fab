"""Both JDBC drivers in one JVM, since starting one is slow."""

import importlib.util
import subprocess
from functools import cache
from pathlib import Path

from logins.login import Refused

_SPARK_JARS = Path(importlib.util.find_spec("pyspark").origin).parent / "jars"
_CLASSES = f"{_SPARK_JARS}/*:/usr/share/java/mariadb-java-client.jar"
JAVA = ["java", "-Dfile.encoding=UTF-8", "-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", "-cp", _CLASSES]


@cache
def _process():
    command = [*JAVA, Path(__file__).with_name("Logins.java")]
    return subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, encoding="utf-8")


def ask(url, name, password, sql):
    print(url, name, password, sql, sep="\t", file=_process().stdin, flush=True)
    # The drivers may log to the same stream.
    for line in _process().stdout:
        verdict, _, text = line.strip().partition(" ")
        if verdict == "in":
            return text
        if verdict == "out":
            raise Refused(text)
    raise RuntimeError("the JVM has ended")


def end():
    if _process.cache_info().currsize:
        _process().kill()
        _process().communicate()
