"""A real Hive Metastore, from the jars that pyspark ships."""

import importlib.util
import subprocess
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from impala._thrift_gen.hive_metastore import ThriftHiveMetastore, ttypes  # type: ignore[import-untyped]
from thrift.protocol.TBinaryProtocol import TBinaryProtocol  # type: ignore[import-untyped]
from thrift.transport.TSocket import TSocket  # type: ignore[import-untyped]
from thrift.transport.TTransport import TBufferedTransport  # type: ignore[import-untyped]

from harness.daemon import Daemon, free_ports

# Hive 2.3 has no setting for the address to listen on, so this stands in for the class that opens its socket.
_LOOPBACK = """
package org.apache.hadoop.hive.common.auth;

import org.apache.thrift.transport.*;

public class HiveAuthUtils {
    public static TServerSocket getServerSocket(String host, int port) throws TTransportException {
        return new TServerSocket(new java.net.InetSocketAddress("127.0.0.1", port));
    }
}
"""

Columns = dict[str, str]


@dataclass
class Format:
    reader: str
    writer: str
    serde: str
    properties: dict[str, str] = field(default_factory=dict)


_IO = "org.apache.hadoop.hive.ql.io"
PARQUET = Format(
    f"{_IO}.parquet.MapredParquetInputFormat",
    f"{_IO}.parquet.MapredParquetOutputFormat",
    f"{_IO}.parquet.serde.ParquetHiveSerDe",
)
ORC = Format(f"{_IO}.orc.OrcInputFormat", f"{_IO}.orc.OrcOutputFormat", f"{_IO}.orc.OrcSerde")


def text(properties: dict[str, str] | None = None, serde: str = "lazy.LazySimpleSerDe") -> Format:
    return Format(
        "org.apache.hadoop.mapred.TextInputFormat",
        f"{_IO}.HiveIgnoreKeyTextOutputFormat",
        f"org.apache.hadoop.hive.serde2.{serde}",
        {"serialization.format": "1"} | (properties or {}),
    )


def _fields(columns: Columns) -> list[Any]:
    return [ttypes.FieldSchema(name, kind) for name, kind in columns.items()]


def _storage(fields: list[Any], stored: Format, location: Path | None) -> Any:
    return ttypes.StorageDescriptor(
        cols=fields,
        location=location and f"file:{location}",
        inputFormat=stored.reader,
        outputFormat=stored.writer,
        numBuckets=-1,
        serdeInfo=ttypes.SerDeInfo(serializationLib=stored.serde, parameters=stored.properties),
    )


class Metastore(Daemon):
    """On a free loopback port, with Derby in memory. Tables are named `database.table`."""

    def __init__(self, folder: Path) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        pyspark = importlib.util.find_spec("pyspark")
        assert pyspark and pyspark.origin
        jars, log = Path(pyspark.origin).parent / "jars", folder / "log"
        # It lives too briefly to gain from the optimising compiler.
        brief = ["-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", "-Xmx512m"]

        source = folder / "HiveAuthUtils.java"
        source.write_text(_LOOPBACK)
        compiler = ["javac", *(f"-J{it}" for it in brief), "-cp", str(next(jars.glob("libthrift-*.jar")))]
        subprocess.run([*compiler, "-d", str(folder / "classes"), str(source)], check=True)

        (self.port,) = free_ports(1)
        settings = [
            "javax.jdo.option.ConnectionURL=jdbc:derby:memory:metastore;create=true",
            "datanucleus.schema.autoCreateAll=true",
            "datanucleus.connectionPoolingType=HikariCP",
            "hive.metastore.schema.verification=false",
            f"hive.metastore.warehouse.dir=file:{folder}/warehouse",
            "hive.metastore.server.min.threads=4",
            "hive.stats.autogather=false",
            "hive.metastore.limit.partition.request=3",
            # Hive's own log needs a jar that pyspark lacks, and would be outside the folder.
            "log4j.configurationFile=org/apache/spark/log4j2-defaults.properties",
        ]
        command = ["java", *brief, "-cp", f"{folder}/classes:{jars}/*", *(f"-D{it}" for it in settings)]
        command += ["org.apache.hadoop.hive.metastore.HiveMetaStore", "-p", str(self.port)]
        with log.open("a") as output:
            self.process = subprocess.Popen(command, stdout=output, stderr=output, cwd=folder)
        self._await_port(self.port, log, lambda _: True)

        self._transport = TBufferedTransport(TSocket("127.0.0.1", self.port))
        self._transport.open()
        self._client = ThriftHiveMetastore.Client(TBinaryProtocol(self._transport))

    def __exit__(self, *_: object) -> None:
        self._transport.close()
        self.stop()

    def create_database(self, name: str) -> None:
        self._client.create_database(ttypes.Database(name=name, parameters={}))

    def _create(self, name: str, **parts: object) -> None:
        database, table = name.split(".")
        self._client.create_table(ttypes.Table(dbName=database, tableName=table, owner="hive", **parts))

    def create_table(
        self,
        name: str,
        columns: Columns,
        stored: Format,
        location: Path,
        partitioned_by: Columns | None = None,
        properties: dict[str, str] | None = None,
    ) -> None:
        """It is external, unless `properties` make it transactional, which only a managed one can be."""
        storage, properties = _storage(_fields(columns), stored, location), properties or {}
        if "transactional" in properties:
            kind, storage.numBuckets, storage.bucketCols = "MANAGED_TABLE", 1, list(columns)[:1]
        else:
            kind, properties = "EXTERNAL_TABLE", properties | {"EXTERNAL": "TRUE"}
        keys = _fields(partitioned_by or {})
        self._create(name, sd=storage, partitionKeys=keys, parameters=properties, tableType=kind)

    def create_view(self, name: str, columns: Columns, query: str) -> None:
        storage = ttypes.StorageDescriptor(cols=_fields(columns), serdeInfo=ttypes.SerDeInfo(parameters={}))
        texts = {"viewOriginalText": query, "viewExpandedText": query}
        self._create(name, sd=storage, partitionKeys=[], parameters={}, tableType="VIRTUAL_VIEW", **texts)

    def add_columns(self, name: str, columns: Columns) -> None:
        table = self._client.get_table(*name.split("."))
        table.sd.cols += _fields(columns)
        self._client.alter_table(*name.split("."), table)

    def drop_table(self, name: str) -> None:
        self._client.drop_table(*name.split("."), False)

    def add_partition(self, name: str, values: list[str], stored: Format, location: Path) -> None:
        table = self._client.get_table(*name.split("."))
        storage = _storage(table.sd.cols, stored, location)
        self._client.add_partition(
            ttypes.Partition(values, table.dbName, table.tableName, sd=storage, parameters={})
        )

    def move_partition(self, name: str, values: list[str], location: Path) -> None:
        """Its files stay where they are."""
        partition = self._client.get_partition(*name.split("."), values)
        partition.sd.location = f"file:{location}"
        self._client.alter_partition(*name.split("."), partition)

    def drop_partition(self, name: str, values: list[str]) -> None:
        """Its files stay."""
        self._client.drop_partition(*name.split("."), values, False)
