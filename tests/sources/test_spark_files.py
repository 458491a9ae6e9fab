"""Files that a real Spark has written, in Berlin."""

import os
import shutil
import subprocess
import sys
from datetime import date, datetime

import pytest

TIMES = ["0001-01-01 00:00:00", "1000-02-28 12:00:00", "1500-06-15 23:59:59", "1582-10-15 00:00:00"]
TIMES += ["1880-01-01 00:30:00", "2024-01-01 00:30:00"]

WRITER = f"""
from pyspark.sql import SparkSession

builder = SparkSession.builder.master("local[1]").config("spark.ui.enabled", "false")
spark = builder.config("spark.local.dir", ".").config("spark.sql.shuffle.partitions", "1").getOrCreate()
times = spark.sql('''
    SELECT pos AS id, CAST(CAST(col AS TIMESTAMP) AS DATE) AS d, CAST(col AS TIMESTAMP) AS t,
        array(CAST(CAST(col AS TIMESTAMP) AS DATE)) AS days
    FROM posexplode(array({", ".join(map(repr, TIMES))}))''')
times.write.orc("orc")
for mode in ("LEGACY", "CORRECTED"):
    spark.conf.set("spark.sql.parquet.datetimeRebaseModeInWrite", mode)
    spark.conf.set("spark.sql.parquet.int96RebaseModeInWrite", mode)
    for kind in ("INT96", "TIMESTAMP_MICROS"):
        spark.conf.set("spark.sql.parquet.outputTimestampType", kind)
        times.write.parquet(f"{{mode}}-{{kind}}")
for kind in ("parquet", "orc"):
    spark.sql(f"CREATE TABLE {{kind}}_kinds (code CHAR(5), note STRING, clock TIMESTAMP_NTZ) USING {{kind}}")
    spark.sql(f"INSERT INTO {{kind}}_kinds VALUES ('ab', 'cd ', TIMESTAMP_NTZ '2024-03-31 02:30:00')")
spark.sql('''SELECT 1 AS id, '5" disk' AS s''').write.csv("csv", header=True)

spark.conf.set("spark.sql.streaming.fileSink.log.compactInterval", "2")
for number in range(3):
    spark.range(number, number + 1).write.mode("append").parquet("input")
stream = spark.readStream.schema("id BIGINT").option("maxFilesPerTrigger", "1").parquet("input")
sink = stream.writeStream.trigger(availableNow=True).option("checkpointLocation", "checkpoints")
sink.format("parquet").start("sink").awaitTermination()
"""


@pytest.fixture(scope="module")
def written(tmp_path_factory):
    folder = tmp_path_factory.mktemp("spark")
    brief = "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC"
    environment = {"SPARK_LOCAL_IP": "127.0.0.1", "TZ": "Europe/Berlin", "JAVA_TOOL_OPTIONS": brief}
    done = subprocess.run(
        [sys.executable, "-c", WRITER],
        cwd=folder,
        env=os.environ | environment,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    return folder


@pytest.fixture
def take(lake, written):
    lake.run("SET TIME ZONE 'Europe/Berlin'")
    yield lambda name: shutil.copytree(written / name, lake.root, dirs_exist_ok=True)
    lake.run("SET TIME ZONE 'UTC'")


@pytest.mark.parametrize(
    "name",
    ["orc", "LEGACY-INT96", "LEGACY-TIMESTAMP_MICROS", "CORRECTED-INT96", "CORRECTED-TIMESTAMP_MICROS"],
)
def test_dates_and_times_are_those_that_were_written_in_either_calendar(lake, take, name):
    take(name)
    lake.create("ORC" if name == "orc" else "PARQUET")
    times = list(map(datetime.fromisoformat, TIMES))
    assert lake.run("SELECT d, days[0] FROM t ORDER BY id") == [(it.date(),) * 2 for it in times]
    assert lake.run("SELECT t FROM t ORDER BY id") == [(it,) for it in times]
    assert lake.run("SELECT d FROM t WHERE d = '1500-06-15'") == [(date(1500, 6, 15),)]


@pytest.mark.parametrize("kind", ["parquet", "orc"])
def test_char_ignores_its_padding_and_a_clock_time_stays(lake, take, kind):
    take(f"spark-warehouse/{kind}_kinds")
    assert lake.read(kind) == [("ab   ", "cd ", datetime(2024, 3, 31, 2, 30))]
    lake.create(kind, "(code CHAR(5), note STRING)")
    assert lake.run("SELECT note FROM t WHERE code = 'ab'") == [("cd ",)]
    assert "char(5)" in lake.recreate()


def test_its_escapes_in_csv_need_their_option(lake, take):
    take("csv")
    assert r"escape = '\\'" in lake.refusal("CSV")
    assert lake.read("CSV", escape="\\") == [(1, '5" disk')]


def test_only_the_files_that_a_streaming_sink_has_committed_count(lake, take):
    take("sink")
    shutil.copy(next(lake.root.glob("part-*.parquet")), lake.root / "part-00000-failed.parquet")
    assert lake.read("PARQUET") == [(0,), (1,), (2,)]
    (lake.root / "_spark_metadata/1.compact").unlink()
    assert "_spark_metadata/1 is missing" in lake.error("SELECT * FROM t")
