"""From Kylin's descriptions to a cube that answers."""

import json
import subprocess
from pathlib import Path

import pytest
import requests

from harness.server import PROGRAM, Gateway

MODEL, CUBE = (Path(__file__).parent / "kylin" / f"{name}.json" for name in ("model", "cube"))
TABLES = [
    "CREATE DATABASE port",
    "USE port",
    "CREATE TABLE days AS SELECT * FROM (VALUES (20240105, 'winter'), (20240705, 'summer')) t (day, season)",
    "CREATE TABLE cities (id INT, country STRING, name STRING)",
    "INSERT INTO cities VALUES (1, 'DE', 'Kiel'), (2, 'NO', 'Oslo')",
    """CREATE TABLE shipments (sent INT, from_id INT, to_id INT, mode STRING, carrier INT,
        carrier_name STRING, customer STRING, weight INT, price INT)""",
    """INSERT INTO shipments VALUES (20240105, 1, 2, 'sea', 7, 'Gull', 'a', 5, 10),
        (20240705, 1, 9, 'sea', 7, 'Gull', 'b', 6, 20), (20240705, 2, 1, 'air', 8, 'Tern', 'b', 0, 40)""",
]
QUERY = """
    SELECT season, t.name, carrier_name, SUM(price), MAX(weight), COUNT(DISTINCT customer)
    FROM shipments JOIN days ON sent = day JOIN cities o ON from_id = o.id LEFT JOIN cities t ON to_id = t.id
    WHERE weight > 0 GROUP BY 1, 2, 3 ORDER BY 1
"""


def translate(*files):
    return subprocess.run([PROGRAM, "import-kylin", *files], capture_output=True, text=True)


def changed(folder, original, change):
    document = json.loads(original.read_text())
    change(document)
    (folder / original.name).write_text(json.dumps(document))
    return [folder / it.name if it == original else it for it in (MODEL, CUBE)]


def test_an_imported_cube_is_built_and_answers(tmp_path):
    script = translate(MODEL, CUBE).stdout
    with Gateway(tmp_path) as gateway:
        gateway.run(*TABLES, script, "BUILD CUBE freight_cube")
        *_, cuboids, answer = gateway.run(
            "USE port", "SET cube.routing = require", "SHOW CUBOIDS FROM freight_cube", QUERY
        )
        body = {"model": json.loads(MODEL.read_text()), "cube": json.loads(CUBE.read_text())}
        served = requests.post(f"http://{gateway.host}:{gateway.http_port}/api/v1/kylin-import", json=body)
    assert answer.rows == [("summer", None, "Gull", 20, 6, 1), ("winter", "Oslo", "Gull", 10, 5, 1)]
    assert [row[2] for row in cuboids.rows] == [
        "(sent, country, origin_name, target_name, from_id, mode, carrier)",
        "(from_id, target_name)",
        "(sent, country, origin_name, mode, carrier)",
        "(sent, country, origin_name)",
        "(sent, country, mode, carrier)",
        "(sent, country)",
        "(sent, mode, carrier)",
        "(sent)",
    ]
    assert script.endswith(served.json()["statement"] + ";\n")
    assert "FORMAT 'yyyyMMdd' EVERY MONTH" in script
    assert "OPTIONS (merge = 'YEAR', retention = '3650 DAY')" in script


def test_all_that_is_left_out_or_changed_is_named():
    notes = [line for line in translate(MODEL, CUBE).stdout.splitlines() if line.startswith("-- Note:")]
    subjects = "filter_condition encodings CUSTOMERS ALL_PRICES STOCK dim_cap auto_merge retention_range"
    subjects = [*subjects.split(), "owner", "hbase_mapping", "notify_list"]
    assert [[subject for subject in subjects if subject in note] for note in notes] == [
        [it] for it in subjects
    ]


def test_files_as_they_are_saved_give_the_same_statement(tmp_path):
    other_model = {"name": "other", "fact_table": "A.B"}
    (tmp_path / "models").write_text(
        f"\ufeff[{json.dumps(other_model)}, {MODEL.read_text()}]", newline="\r\n"
    )
    (tmp_path / "cubes").write_text(f"[{CUBE.read_text()}]")
    assert translate(tmp_path / "cubes", tmp_path / "models").stdout == translate(MODEL, CUBE).stdout != ""


def test_names_stay_text(tmp_path):
    def rename(cube):
        cube["name"] = "a`; DROP TABLE t"
        cube["measures"][-1]["name"] = "x\nDROP TABLE t;"

    lines = translate(*changed(tmp_path, CUBE, rename)).stdout.splitlines()
    assert [line[:42] for line in lines if "drop" in line.lower()] == [
        "-- Note: measure x DROP TABLE t; is left o",
        "CREATE CUBE `port`.`a``; drop table t`",
    ]


@pytest.mark.parametrize(
    ("file", "change", "cause"),
    [
        (CUBE, lambda it: it.update(model_name="lost"), 'model "lost" is not among'),
        (CUBE, lambda it: it.pop("model_name"), "one cube description"),
        (CUBE, lambda it: it["aggregation_groups"][0]["includes"].append("X"), "X, which is no dimension"),
        (CUBE, lambda it: it["measures"][0].pop("function"), "the cube: missing field `function`"),
        (MODEL, lambda it: it["lookups"][0]["join"].update(type="full"), "the join of days is 'full'"),
        (MODEL, lambda it: it["lookups"][0]["join"].update(primary_key=[]), "a foreign_key for each"),
        (MODEL, lambda it: it.update(filter_condition="1; DROP TABLE t"), "not one condition"),
        (MODEL, lambda it: it.update(all_named_columns=[]), "a model of Kylin 5"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_cannot_be_imported_is_told_why(tmp_path, file, change, cause):
    done = translate(*changed(tmp_path, file, change))
    assert (done.returncode, done.stdout) == (1, "")
    assert cause in done.stderr


@pytest.mark.parametrize(
    ("file", "change", "note", "absent"),
    [
        (MODEL, lambda it: it.update(filter_condition='MODE <> "air"'), "write 'x' for a string", "WEIGHT >"),
        (
            MODEL,
            lambda it: it["partition_desc"].update(partition_date_column="DAYS.DAY"),
            "day is not in the fact table",
            "PARTITION BY",
        ),
        (
            CUBE,
            lambda it: it["aggregation_groups"][0]["includes"].extend("ABCDEFGHIJ"),
            "over 4096 cuboids",
            "AGGREGATION GROUP",
        ),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_an_engine_would_refuse_has_a_note(tmp_path, file, change, note, absent):
    script = translate(*changed(tmp_path, file, change)).stdout
    assert (note in script, absent in script) == (True, False)


def test_lookups_can_be_called_join_tables(tmp_path):
    files = changed(tmp_path, MODEL, lambda it: it.update(join_tables=it.pop("lookups")))
    assert translate(*files).stdout == translate(MODEL, CUBE).stdout
