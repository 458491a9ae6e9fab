"""Delta tables from delta-rs. What that cannot write is added to the log as the protocol describes it."""

import base64
import json
import shutil
import string
import struct
import uuid
import zlib
from datetime import UTC, date, datetime
from decimal import Decimal

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from deltalake import DeltaTable, WriterProperties, write_deltalake

VECTORS = {"delta.enableDeletionVectors": "true"}
MAPPED = {"delta.columnMapping.mode": "name"}


def append(lake, columns, **options):
    write_deltalake(lake.root, pa.table(columns), **{"mode": "append", **options})


def sell(lake, month, *numbers, **options):
    """One file. Each q is a power of two, so a sum tells which rows were counted."""
    append(lake, {"day": [date(2024, month, 1)] * len(numbers), "q": numbers}, partition_by="day", **options)


def commits(lake):
    return sorted(lake.root.glob("_delta_log/*.json"))


def latest(lake, kind):
    actions = [json.loads(line) for file in commits(lake) for line in file.read_text().splitlines()]
    return [it[kind] for it in actions if kind in it][-1]


def commit(lake, *actions):
    version = int(commits(lake)[-1].stem) + 1
    lake.write(f"_delta_log/{version:020}.json", "".join(json.dumps(it) + "\n" for it in actions))


def change_schema(lake, change):
    metadata = latest(lake, "metaData")
    schema = json.loads(metadata["schemaString"])
    change(schema["fields"], metadata)
    commit(lake, {"metaData": {**metadata, "schemaString": json.dumps(schema)}})


def z85(data):
    letters = string.digits + string.ascii_uppercase + string.ascii_lowercase + "!#$%&()*+-;<=>?@^_`{|}~"
    theirs = string.digits + string.ascii_letters + ".-:+=^!/*?&<>()[]{}@%$#"
    return base64.b85encode(data, pad=True).decode().translate(str.maketrans(letters, theirs))


def mark_deleted(lake, positions, inline=False):
    """Gives the newest file a deletion vector, which is a roaring bitmap with one array container."""
    count = len(positions)
    bitmap = struct.pack(f"<IQIIIHHI{count}H", 1681511377, 1, 0, 12346, 1, 0, count - 1, 16, *positions)
    vector = {"sizeInBytes": len(bitmap), "cardinality": count}
    if inline:
        vector |= {"storageType": "i", "pathOrInlineDv": z85(bitmap)}
    else:
        name = uuid.uuid4()
        framed = struct.pack(">BI", 1, len(bitmap)) + bitmap + struct.pack(">I", zlib.crc32(bitmap))
        lake.write(f"ab/deletion_vector_{name}.bin", framed)
        vector |= {"storageType": "u", "pathOrInlineDv": "ab" + z85(name.bytes), "offset": 1}
    file = latest(lake, "add")
    removed = {key: file[key] for key in ("path", "dataChange", "deletionVector") if key in file}
    commit(lake, {"remove": removed}, {"add": {**file, "deletionVector": vector}})


def test_a_table_brings_its_types(lake):
    values = {
        "id": pa.array([1], pa.int32()),
        "ok": [True],
        "ratio": [0.5],
        "price": [Decimal("12.34")],
        "city": ["Köln"],
        "raw": [b"\xff"],
        "day": [date(2024, 2, 29)],
        "clock": [datetime(2024, 2, 29, 1, 2, 3, 4)],
        "instant": [datetime(2024, 2, 29, 12, tzinfo=UTC)],
        "tags": [["a", None]],
        "counts": pa.array([{"a": 1}], pa.map_(pa.string(), pa.int64())),
        "who": [{"name": "ann"}],
    }
    append(lake, values)
    lake.run(f"CREATE EXTERNAL TABLE t USING delta LOCATION '{lake.root}'")
    assert lake.columns() == (
        "id int, ok boolean, ratio double, price decimal(4,2), city string, raw binary, day date,"
        " clock timestamp, instant timestamp, tags array<string>, counts map<string,bigint>,"
        " who struct<name:string>"
    )
    plain = (1, True, 0.5, Decimal("12.34"), "Köln", b"\xff", date(2024, 2, 29))
    times = (datetime(2024, 2, 29, 1, 2, 3, 4), datetime(2024, 2, 29, 12))
    assert lake.rows() == [(*plain, *times, '["a",null]', '{"a":1}', '{"name":"ann"}')]
    assert "DELTA" in lake.recreate()


def test_partition_values_come_from_the_log_and_come_last(lake):
    cities = ["Köln/a=b", "100% a+b", "%41 #?:*", "_hidden", None]
    at = datetime(2024, 1, 31, 1, 2, 3, 500000)
    columns = {"City": cities, "at": [at] * 4 + [None], "ok": [True] * 4 + [None], "n": range(5)}
    append(lake, columns, partition_by=["City", "at", "ok"])
    assert lake.read("DELTA") == [(n, city, city and at, city and True) for n, city in enumerate(cities)]
    assert lake.columns() == "n bigint, city string, at timestamp, ok boolean"
    for condition, found in [("city IS NULL", 4), ("city = '100% a+b'", 1), ("city LIKE 'K%' AND ok", 0)]:
        assert lake.run(f"SELECT n FROM t WHERE {condition}") == [(found,)]
    lake.recreate()


def test_a_cube_follows_the_versions(lake):
    sell(lake, 1, 1)
    sell(lake, 2, 2, 4)
    sell(lake, 3, 8)
    lake.create("DELTA")
    lake.build()
    assert lake.standing() == ("cube", 15, [])
    sell(lake, 1, 16)
    assert lake.standing() == ("hybrid", 31, [])
    DeltaTable(lake.root).delete("q = 2")
    assert lake.standing() == ("hybrid", 29, [2])
    DeltaTable(lake.root).update({"q": "32"}, predicate="q = 8")
    assert lake.standing() == ("hybrid", 53, [2, 3])
    lake.run("BUILD CUBE c")
    assert lake.standing() == ("cube", 53, [])
    assert DeltaTable(lake.root).optimize.compact()["numFilesRemoved"] == 2
    assert lake.standing() == ("hybrid", 53, [1])
    lake.run("BUILD CUBE c")
    assert DeltaTable(lake.root).vacuum(0, dry_run=False, enforce_retention_duration=False)
    assert lake.standing() == ("cube", 53, [])
    sell(lake, 4, 64, mode="overwrite")
    assert lake.standing() == ("source", 64, [1, 2, 3])


def test_a_checkpoint_replaces_the_commits_before_it(lake):
    sell(lake, 1, 1, 2)
    sell(lake, 2, 4)
    DeltaTable(lake.root).delete("q = 2")
    lake.create("DELTA")
    lake.build()
    DeltaTable(lake.root).create_checkpoint()
    assert lake.standing() == ("cube", 5, [])
    # The log moves on, and is cleaned up, while nobody reads it.
    sell(lake, 3, 8)
    sell(lake, 3, 16)
    DeltaTable(lake.root).create_checkpoint()
    for file in commits(lake)[:-1]:
        file.unlink()
    sell(lake, 4, 32)
    assert lake.standing() == ("hybrid", 61, [])
    assert [q for q, _ in lake.read("DELTA")] == [1, 4, 8, 16, 32]


def test_files_that_no_commit_names_are_not_read(lake):
    sell(lake, 1, 1)
    (file,) = lake.root.glob("day=*/*.parquet")
    shutil.copy(file, file.with_name("uncommitted.parquet"))
    assert lake.read("DELTA") == [(1, date(2024, 1, 1))]
    DeltaTable(lake.root).delete()
    assert lake.rows() == []
    assert lake.read("DELTA") == []
    assert lake.columns() == "q bigint, day date"


def test_a_new_column_shows_once_it_is_added(lake):
    sell(lake, 1, 1)
    lake.create("DELTA")
    lake.build()
    append(lake, {"day": [date(2024, 2, 1)], "q": [2], "note": ["new"]}, schema_mode="merge")
    assert lake.rows() == [(1, date(2024, 1, 1)), (2, date(2024, 2, 1))]
    lake.run("ALTER TABLE t ADD COLUMNS (note STRING)")
    assert lake.run("SELECT q, note FROM t ORDER BY q") == [(1, None), (2, "new")]
    assert lake.standing() == ("hybrid", 3, [])


def test_a_column_that_no_file_has_yet_is_null(lake):
    append(lake, {"q": [1]})
    note = {"name": "note", "type": "string", "nullable": True, "metadata": {}}
    change_schema(lake, lambda fields, _: fields.append(note))
    assert lake.read("DELTA") == [(1, None)]
    assert "'notes'" in lake.refusal("DELTA", "(q BIGINT, notes STRING)")


@pytest.mark.parametrize("versions", [1, 2, 3])
def test_a_table_made_anew_is_not_taken_for_the_old_one(lake, versions):
    sell(lake, 1, 1)
    sell(lake, 2, 2)
    lake.create("DELTA")
    lake.build()
    assert lake.standing() == ("cube", 3, [])
    shutil.rmtree(lake.root)
    for _ in range(versions):
        sell(lake, 1, 4)
    assert lake.standing() == ("source", 4 * versions, [1, 2])


@pytest.mark.parametrize("inline", [False, True])
def test_deletion_vectors_count_rows_from_the_start_of_the_file(lake, inline):
    groups = WriterProperties(max_row_group_size=6000)
    append(lake, {"n": range(20_000)}, configuration=VECTORS, writer_properties=groups)
    deleted = [0, 5999, 6000, 8192, 19_997, 19_999]
    mark_deleted(lake, deleted, inline)
    lake.create("DELTA")
    assert lake.run("SELECT SUM(n) FROM t") == [(sum(range(20_000)) - sum(deleted),)]
    # Each of these tempts a reader to answer from statistics, or to skip rows before it counts them.
    assert lake.run("SELECT COUNT(*) FROM t") == [(19_994,)]
    assert lake.run("SELECT MIN(n), MAX(n) FROM t") == [(1, 19_998)]
    assert lake.run("SELECT n FROM t WHERE n > 19995 ORDER BY n") == [(19_996,), (19_998,)]
    assert len(lake.run("SELECT n FROM t LIMIT 3")) == 3


def test_a_deletion_vector_makes_the_segment_of_its_file_stale(lake):
    sell(lake, 1, 1, configuration=VECTORS)
    sell(lake, 2, 2, 4, 8)
    lake.create("DELTA")
    lake.build()
    for positions, total in [([0], 13), ([0, 2], 5)]:
        mark_deleted(lake, positions)
        assert lake.standing() == ("hybrid", total, [2])
        lake.run("BUILD CUBE c")
        assert lake.standing() == ("cube", total, [])


def test_a_lost_deletion_vector_brings_no_rows_back(lake):
    append(lake, {"q": [1, 2]}, configuration=VECTORS)
    mark_deleted(lake, [0])
    (file,) = lake.root.glob("ab/*.bin")
    file.unlink()
    assert file.name in lake.refusal("DELTA")


def test_renamed_columns_keep_their_values(lake):
    append(lake, {"a": [1], "b": [2], "old": ["x"]}, partition_by="old", configuration=MAPPED)
    assert lake.read("DELTA") == [(1, 2, "x")]

    def rename(fields, metadata):
        for field in fields:
            field["name"] = {"a": "b", "b": "a", "old": "new"}[field["name"]]
        metadata["partitionColumns"] = ["new"]

    change_schema(lake, rename)
    lake.create("DELTA")
    assert lake.run("SELECT a, b, new FROM t WHERE a = 2 AND new = 'x'") == [(2, 1, "x")]


def test_a_cube_notices_that_a_name_has_gone_to_another_column(lake):
    append(lake, {"day": [date(2024, 1, 1)], "q": [1], "fixed": [2]}, configuration=MAPPED)
    lake.create("DELTA")
    lake.build()

    def swap(fields, _):
        fields[1]["name"], fields[2]["name"] = "fixed", "q"

    change_schema(lake, swap)
    assert lake.standing() == ("source", 2, [1])


def test_renamed_fields_within_structs_are_refused(lake):
    append(lake, {"who": [{"name": "ann"}]}, configuration=MAPPED)
    change_schema(lake, lambda fields, _: fields[0]["type"]["fields"][0].update(name="nickname"))
    assert "'who'" in lake.refusal("DELTA")


def test_there_is_no_time_travel(lake):
    append(lake, {"q": [1]})
    append(lake, {"q": [2]})
    assert "version" in lake.error(lake.creation("DELTA", version=0))
    lake.create("DELTA")
    assert lake.error("SELECT * FROM t VERSION AS OF 0")
    assert "read-only" in lake.error("DELETE FROM t")


def test_a_table_that_cannot_be_read_says_why(lake):
    assert str(lake.root) in lake.refusal("DELTA")
    append(lake, {"q": [1]})
    lake.create("DELTA")
    features = {"readerFeatures": ["telepathy"], "writerFeatures": ["telepathy"]}
    commit(lake, {"protocol": {"minReaderVersion": 3, "minWriterVersion": 7, **features}})
    assert "telepathy" in lake.error("SELECT * FROM t")
    newest = commits(lake)[-1]
    newest.write_text('{"add": {"path": ')
    assert str(lake.root) in lake.error("SELECT * FROM t")
    newest.unlink()
    assert lake.rows() == [(1,)]
    (file,) = lake.root.glob("*.parquet")
    file.unlink()
    assert file.name in lake.error("SELECT * FROM t")


def test_a_field_that_a_struct_gains_is_null_in_older_files(lake):
    append(lake, {"n": [1], "s": [{"a": 1}]})
    append(lake, {"n": [2], "s": [{"a": 2, "b": "x"}]}, schema_mode="merge")
    lake.create("DELTA")
    assert lake.run("SELECT s.a, s.b FROM t ORDER BY n") == [(1, None), (2, "x")]


def test_columns_that_are_mapped_by_id_are_found_by_it(lake):
    append(lake, {"a": [1], "b": [2]}, configuration=MAPPED)
    change_schema(
        lake, lambda _, metadata: metadata["configuration"].update({"delta.columnMapping.mode": "id"})
    )
    ids = [
        it["metadata"]["delta.columnMapping.id"]
        for it in json.loads(latest(lake, "metaData")["schemaString"])["fields"]
    ]
    fields = [
        pa.field(name, pa.int64(), metadata={"PARQUET:field_id": str(it)})
        for name, it in zip("ba", ids, strict=True)
    ]
    added = latest(lake, "add")
    pq.write_table(pa.table([[10], [20]], schema=pa.schema(fields)), file := lake.root / "other.parquet")
    removal = {"path": added["path"], "dataChange": True}
    commit(
        lake,
        {"remove": removal},
        {"add": added | {"path": file.name, "size": file.stat().st_size, "stats": None}},
    )
    assert lake.read("DELTA") == [(10, 20)]
