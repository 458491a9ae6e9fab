"""The Spark Thrift Server that pyspark ships."""

from pathlib import Path

import pyspark

_HOME = Path(pyspark.__file__).parent


def thrift_server(port: int | str, *settings: str) -> list[str]:
    """The command for a server on loopback, which keeps its metastore and tables in its working folder."""
    command = ["env", f"SPARK_HOME={_HOME}", "SPARK_LOCAL_IP=127.0.0.1", str(_HOME / "bin/spark-submit")]
    for setting in ("spark.ui.enabled=false", "spark.local.dir=.", *settings):
        command += ["--conf", setting]
    command += ["--class", "org.apache.spark.sql.hive.thriftserver.HiveThriftServer2", "spark-internal"]
    command += ["--hiveconf", "hive.server2.thrift.bind.host=127.0.0.1"]
    return [*command, "--hiveconf", f"hive.server2.thrift.port={port}"]
