"""Tables whose files are on S3."""

import gzip
from datetime import date

import pyarrow as pa
import pyarrow.orc
import pytest
from deltalake import DeltaTable, write_deltalake

from harness.s3 import SECRET_KEY
from rights.tenants import FORBIDDEN, Tenants
from s3.objects import parquet, table

TOTAL = "SELECT SUM(q) FROM t"
CUBE = "CREATE CUBE c FROM t DIMENSIONS (day) MEASURES (SUM(q)) PARTITION BY day"


@pytest.fixture
def site(start, tmp_path):
    """Tables on S3 need no warehouse there."""
    return start(f"warehouse={tmp_path}/warehouse")


def test_each_format_is_read_and_built(site, store, bucket):
    columns, orc = {"word": ["a", "b"], "q": [1, 2]}, pa.BufferOutputStream()
    pyarrow.orc.write_table(pa.table(columns), orc)
    files = [
        ("PARQUET", "a.parquet", parquet(**columns)),
        ("ORC", "a.orc", orc.getvalue().to_pybytes()),
        ("CSV", "a.csv", b"word,q\na,1\nb,2\n"),
        ("CSV", "a.csv.gz", gzip.compress(b"word;q\na;1\nb;2\n")),
        ("JSON", "a.json", b'{"word": "a", "q": 1}\n{"word": "b", "q": 2}\n'),
        ("TEXTFILE", "000000_0", b"a\x011\nb\x012\n"),
    ]
    for number, (kind, name, content) in enumerate(files):
        store.put(f"{bucket}/{number}/{name}", content)
        listed = "t (word STRING, q BIGINT)" if kind == "TEXTFILE" else "t"
        for location in (f"{bucket}/{number}/{name}", f"{bucket.replace('s3:', 's3a:')}/{number}/"):
            site.run("DROP TABLE IF EXISTS t CASCADE", table(location, kind, listed))
            assert site.run("SELECT * FROM t ORDER BY q") == [("a", 1), ("b", 2)], location
        site.run("CREATE CUBE c FROM t DIMENSIONS (word) MEASURES (SUM(q))", "BUILD CUBE c")
        assert site.routed(TOTAL) == ("cube", [(3,)]), name


@pytest.mark.parametrize("kind", ["CSV", "PARQUET"])
def test_folders_with_odd_names_are_columns(site, store, bucket, kind):
    folders = {it: it for it in ("a b", "a+b", "Zürich 東京", "a&b,c;d", "a#b?c", "[a]{b}*~^", "a'b\"c")}
    folders |= {"a%2Fb": "a/b", "100%25": "100%", "a%3Db": "a=b", "__HIVE_DEFAULT_PARTITION__": None}
    for q, folder in enumerate(folders):
        content = parquet(q=[q]) if kind == "PARQUET" else f"q\n{q}\n".encode()
        store.put(f"{bucket}/my lake+%20/city={folder}/part {q}", content)
    site.run(table(f"{bucket}/my lake+%20", kind))
    query, expected = "SELECT SUM(q), city FROM t GROUP BY city ORDER BY 1", list(enumerate(folders.values()))
    assert site.run(query) == expected
    site.run("CREATE CUBE c FROM t DIMENSIONS (city) MEASURES (SUM(q))", "BUILD CUBE c")
    assert site.routed(query) == ("cube", expected)


def test_a_delta_table_is_followed(site, store, bucket, tmp_path):
    def append(month, city, q):
        rows = pa.table({"day": [date(2024, month, 1)], "city": [city], "q": [q]})
        write_deltalake(tmp_path / "delta", rows, mode="append", partition_by="city")

    def publish():
        present = store.list(f"{bucket}/delta")
        for file in (tmp_path / "delta").rglob("*.*"):
            if file.is_file() and (path := str(file.relative_to(tmp_path / "delta"))) not in present:
                store.put(f"{bucket}/delta/{path}", file.read_bytes())

    append(1, "a b/c%+é", 1)
    append(2, "Oslo", 2)
    DeltaTable(tmp_path / "delta").create_checkpoint()
    publish()
    site.run(table(f"{bucket}/delta", "DELTA"), CUBE, "BUILD CUBE c")
    assert site.run("SELECT city, q FROM t ORDER BY q") == [("a b/c%+é", 1), ("Oslo", 2)]
    assert site.routed(TOTAL) == ("cube", [(3,)])
    append(3, "Rome", 4)
    DeltaTable(tmp_path / "delta").delete("q = 2")
    publish()
    assert (site.routed(TOTAL), site.statuses()) == (("hybrid", [(5,)]), ["ready", "stale"])


@pytest.mark.parametrize("kind", ["CSV", "PARQUET"])
def test_each_change_is_noticed_even_at_the_same_size_and_time(site, store, bucket, kind):
    def put(month, q):
        content = parquet(q=[q]) if kind == "PARQUET" else f"q\n{q}\n".encode()
        store.put(f"{bucket}/lake/day=2024-0{month}-01/part", content)
        return len(content)

    put(1, 10)
    size = put(2, 1)
    site.run(table(f"{bucket}/lake", kind), CUBE, "BUILD CUBE c", "SET query.cache.enabled = true")
    # Most of these fall within one second.
    for q in range(2, 7):
        assert put(2, q) == size
        assert (site.value(TOTAL), site.statuses()) == (10 + q, ["ready", "stale"])
    site.run("BUILD CUBE c")
    put(3, 100)
    assert site.routed(TOTAL) == ("hybrid", [(116,)])
    store.delete(f"{bucket}/lake/day=2024-01-01/part")
    assert (site.value(TOTAL), site.statuses()) == (106, ["stale", "ready"])


def test_only_data_below_the_location_counts(site, store, bucket):
    assert f"{bucket}/lake" in site.error(table(f"{bucket}/lake"))
    store.put(f"{bucket}/lake/a", parquet(q=[1]))
    for other in ("lake2/a", "lake.old", "lake/_temporary/a", "lake/.a.crc"):
        store.put(f"{bucket}/{other}", parquet(q=[2]))
    for empty in ("lake/empty", "lake/folder/", "lake/_SUCCESS"):
        store.put(f"{bucket}/{empty}", b"")
    site.run(table(f"{bucket}/lake", "PARQUET"))
    assert site.value(TOTAL) == 1


def test_others_name_only_the_allowed_locations(store, bucket, warehouse, tmp_path):
    for folder in ("sales/2024", "sales-secret", "tier/cubes"):
        store.put(f"{bucket}/{folder}/a.csv", b"q\n1\n")
    allowed = "source.allowed.locations"
    settings = [f"warehouse={warehouse}", f"storage.tier.cold.location={bucket}/tier", *store.settings]
    settings += [f"___ann___.{allowed}={bucket}/sales", f"___cat___.{allowed}={bucket}"]
    with Tenants(tmp_path / "home", *settings) as site:
        for outside in ("sales-secret", "sales/../sales-secret", "", "warehouse"):
            site.ann.refused(table(f"{bucket}/{outside}"), number=FORBIDDEN)
        site.eve.refused(table(f"{bucket}/sales"), number=FORBIDDEN)
        for private in ("warehouse/catalog", "/warehouse/catalog", "./warehouse", "tier/cubes", ""):
            site.cat.refused(table(f"{bucket}/{private}"), number=FORBIDDEN)
        assert site.ann.run(table(f"{bucket.replace('s3:', 's3a:')}/sales/2024"), TOTAL) == [(1,)]
        site.cat.refused(table(f"{bucket}/sales", name="second"), "has files of a table", FORBIDDEN)
        assert site.root.run(table(f"{bucket}/sales-secret", name="r"), "SELECT q FROM r") == [(1,)]
        assert SECRET_KEY not in str(site.eve.run("SET -v") + site.root.run("SET -v"))
