"""The Star Schema Benchmark from every kind of source, and Hive's tables, which share its metastore."""

import gzip
import shutil
from datetime import date, datetime
from decimal import Decimal

import deltalake
import pyarrow as pa
import pyarrow.compute as pc
import pytest
from pyarrow import csv, orc, parquet

from harness import ssb
from harness.metastore import ORC, PARQUET, Metastore, text
from harness.server import quote
from rights.tenants import Tenants
from routing.session import Session
from sources.remote import (
    RemoteMySql,
    RemotePostgres,
    columns,
    connection,
    error,
    first_column,
    options,
    routed,
    statuses,
    tables,
)

REVENUE = "SELECT SUM(lo_revenue) FROM lineorder"


@pytest.fixture(scope="module")
def session(gateway):
    with Session(gateway, "auto") as opened:
        yield opened


@pytest.fixture(scope="module")
def metastore(tmp_path_factory, session):
    with Metastore(tmp_path_factory.mktemp("metastore")) as started:
        session.run(connection("hive", "HIVE", started.port, timeout="60s"))
        yield started


@pytest.fixture(scope="module")
def duckdb(tmp_path_factory):
    """A few thousand facts, with lookups that favour what the narrowest queries ask for."""
    opened = ssb.open_in_duckdb(ssb.generate(tmp_path_factory.mktemp("data"), 0.01))
    opened.execute("CREATE SCHEMA small")
    for table in ssb.TABLES:
        opened.execute(f"CREATE TABLE small.{table} AS FROM {table}")
    opened.execute("USE small")
    places = [("UNITED KI1", "UNITED KINGDOM", "EUROPE"), ("UNITED ST1", "UNITED STATES", "AMERICA")]
    places += [("CHINA    1", "CHINA", "ASIA")]
    for table, key in (("customer", "c_custkey"), ("supplier", "s_suppkey")):
        for rest, place in enumerate(places):
            changes = ", ".join(f"{table[0]}_{it} = ?" for it in ("city", "nation", "region"))
            opened.execute(f"UPDATE {table} SET {changes} WHERE {key} % 4 = {rest}", place)
    opened.execute("""
        UPDATE part SET p_mfgr = 'MFGR#2', p_category = 'MFGR#22', p_brand1 = 'MFGR#2239'
            WHERE p_partkey % 50 = 0;
        DELETE FROM lineorder WHERE lo_orderkey % 23 > 0 AND lo_orderdate NOT BETWEEN 19940125 AND 19940214
            AND lo_orderdate // 100 <> 199712;
    """)
    return opened


@pytest.fixture(scope="module")
def data(duckdb):
    return {table: duckdb.table(table).to_arrow_table() for table in ssb.TABLES}


@pytest.fixture(scope="module")
def expected(duckdb):
    found = {name: duckdb.execute(query).fetchall() for name, query in ssb.QUERIES.items()}
    assert len(found) == 13 and [name for name, rows in found.items() if not rows or None in rows[0]] == []
    return found


def write(file, content):
    """In the format that the name says."""
    file.parent.mkdir(parents=True, exist_ok=True)
    if isinstance(content, str):
        file.write_bytes((gzip.compress if file.suffix == ".gz" else bytes)(content.encode()))
    else:
        writer = {".parquet": parquet.write_table, ".orc": orc.write_table, ".csv": csv.write_csv}[
            file.suffix
        ]
        writer(pa.table(content), file)
    return file.parent


def types(rows, string):
    names = {pa.int32(): "int", pa.int64(): "bigint", pa.string(): string}
    return {field.name: names[field.type] for field in rows.schema}


def revenue(rows):
    return pc.sum(rows["lo_revenue"]).as_py()


class Source:
    """Makes the database `name`. Then `add` adds facts, and `remove` takes out those of 1992."""

    cube_options, route_after_adding = "", "hybrid"
    EARLY = pc.field("lo_orderdate") < 19930000

    def __init__(self, name, folder, request):
        self.name, self.folder, self.request = name, folder, request


class Files(Source):
    def create(self, data):
        for table, rows in data.items():
            if table == "lineorder":
                write(self.folder / table / f"early.{self.name}", rows.filter(self.EARLY))
                rows = rows.filter(~self.EARLY)
            write(self.folder / table / f"rows.{self.name}", rows)
        return self.external_tables()

    def external_tables(self):
        return [f"CREATE DATABASE {self.name}", f"USE {self.name}"] + [
            f"CREATE EXTERNAL TABLE {it} STORED AS {self.name} LOCATION {quote(self.folder / it)}"
            for it in ssb.TABLES
        ]

    def add(self, rows):
        write(self.folder / f"lineorder/more.{self.name}", rows)

    def remove(self):
        (self.folder / f"lineorder/early.{self.name}").unlink()


class Delta(Files):
    def create(self, data):
        for table, rows in data.items():
            deltalake.write_deltalake(self.folder / table, rows)
        return self.external_tables()

    def add(self, rows):
        deltalake.write_deltalake(self.folder / "lineorder", rows, mode="append")

    def remove(self):
        deltalake.DeltaTable(self.folder / "lineorder").delete("lo_orderdate < 19930000")


class Hive(Source):
    def create(self, data):
        self.metastore = self.request.getfixturevalue("metastore")
        self.metastore.create_database("hive")
        for table, rows in data.items():
            keys = {"lo_year": "int"} if table == "lineorder" else {}
            self.metastore.create_table(
                f"hive.{table}", types(rows, "string"), PARQUET, self.folder / table, keys
            )
            if not keys:
                write(self.folder / table / "rows.parquet", rows)
        for year in range(1992, 1999):
            in_year = pc.divide(pc.field("lo_orderdate"), 10000) == year
            self.add(data["lineorder"].filter(in_year), year)
        return ["CREATE DATABASE hive FROM CONNECTION hive"]

    def add(self, rows, year=1999):
        stored, suffix = (ORC, "orc") if year % 2 else (PARQUET, "parquet")
        location = write(self.folder / f"lineorder/lo_year={year}/rows.{suffix}", rows)
        self.metastore.add_partition("hive.lineorder", [str(year)], stored, location)

    def remove(self):
        self.metastore.drop_partition("hive.lineorder", ["1992"])


class Database(Source):
    cube_options, route_after_adding = options(change_query="SELECT count(*) FROM shop.lineorder"), "source"

    def create(self, data):
        self.remote = {"mariadb": RemoteMySql, "postgres": RemotePostgres}[self.name](self.folder / "server")
        self.request.addfinalizer(self.remote.__exit__)
        for table, rows in data.items():
            listed = ", ".join(map(" ".join, types(rows, "varchar(60)").items()))
            self.remote.run(f"CREATE TABLE {table} ({listed})")
            self.add(rows, table)
        attach = f"CREATE DATABASE {self.name} FROM CONNECTION {self.name} OPTIONS (database = 'shop')"
        return [self.remote.connection(self.name), attach]

    def add(self, rows, table="lineorder"):
        self.remote.load(table, write(self.folder / "rows.csv", rows) / "rows.csv")

    def remove(self):
        self.remote.run("DELETE FROM lineorder WHERE lo_orderdate < 19930000")


SOURCES = {
    "parquet": Files,
    "orc": Files,
    "csv": Files,
    "delta": Delta,
    "hive": Hive,
    "mariadb": Database,
    "postgres": Database,
}


@pytest.mark.parametrize("name", SOURCES)
def test_a_cube_gives_duckdbs_answers_and_notices_changes(name, gateway, data, expected, tmp_path, request):
    source, facts = SOURCES[name](name, tmp_path, request), data["lineorder"]
    with Session(gateway, "require") as session:
        session.run(*source.create(data), f"USE {name}")
        session.run(f"{ssb.CUBE} {source.cube_options}", "BUILD CUBE sales")
        assert {label: session.run(query) for label, query in ssb.QUERIES.items()} == expected

        session.run("SET cube.routing = auto")
        more = facts.filter(~Source.EARLY).slice(0, 10)
        source.add(more)
        total = revenue(facts) + revenue(more)
        assert routed(session, REVENUE) == (source.route_after_adding, [(total,)])

        source.remove()
        total -= revenue(facts.filter(Source.EARLY))
        assert routed(session, REVENUE) == ("source", [(total,)])
        assert statuses(session, "SHOW SEGMENTS FROM sales") == ["stale"]
        session.run("BUILD CUBE sales")
        assert routed(session, REVENUE) == ("cube", [(total,)])


class HiveDatabase:
    """A database of the metastore, which has the same name here."""

    def __init__(self, metastore, session, name):
        self.metastore, self.session, self.name = metastore, session, name
        metastore.create_database(name)

    def create(self, table, *parts, **named):
        self.metastore.create_table(f"{self.name}.{table}", *parts, **named)

    def add_partition(self, values, stored, location):
        self.metastore.add_partition(f"{self.name}.t", values, stored, location)

    def attach(self):
        """Gives the warnings."""
        warnings = self.session.run(f"CREATE DATABASE {self.name} FROM CONNECTION hive", "SHOW WARNINGS")
        self.session.run(f"USE {self.name}")
        return str(warnings)


@pytest.fixture
def hive(metastore, session, tmp_path):
    return HiveDatabase(metastore, session, tmp_path.name)


def test_hives_formats_and_types(hive, session, tmp_path):
    moment = datetime(2024, 2, 29, 12, 0, 0, 500000)
    cases = {
        "tinyint": (pa.int8(), 1, "1"),
        "bigint": (pa.int64(), 2**40, str(2**40)),
        "boolean": (pa.bool_(), True, "true"),
        "double": (pa.float64(), 0.5, "0.5"),
        "decimal(9,2)": (pa.decimal128(9, 2), Decimal("1.25"), "1.25"),
        "varchar(9)": (pa.string(), "Köln", "Köln"),
        "date": (pa.date32(), moment.date(), "2024-02-29"),
        "timestamp": (pa.timestamp("us"), moment, "2024-02-29 12:00:00.5"),
        "array<int>": (pa.list_(pa.int32()), [1, 2], "1\x022"),
        "map<string,int>": (pa.map_(pa.string(), pa.int32()), [("k", 3)], "k\x033"),
        "struct<a:int,b:string>": (
            pa.struct({"a": pa.int32(), "b": pa.string()}),
            {"a": 4, "b": "x"},
            "4\x02x",
        ),
    }
    listed = {f"c{i}": kind for i, kind in enumerate(cases)}
    rows = {f"c{i}": pa.array([value, None], kind) for i, (kind, value, _) in enumerate(cases.values())}
    lines = "\x01".join(it[2] for it in cases.values()) + "\n" + "\x01".join(["\\N"] * len(cases)) + "\n"
    hive.create("p", listed, PARQUET, write(tmp_path / "p/000000_0.parquet", rows))
    hive.create("o", listed, ORC, write(tmp_path / "o/000000_0.orc", rows))
    hive.create("x", listed, text(), write(tmp_path / "x/000000_0", lines))
    hive.attach()

    assert hive.name in first_column(session, "SHOW DATABASES FROM CONNECTION hive")
    assert tables(session) == ["o", "p", "x"]
    row = (1, 2**40, 1, 0.5, Decimal("1.25"), "Köln", moment.date(), moment, 2, 3, "x")
    for table in "pox":
        query = f"SELECT c0, c1, c2, c3, c4, c5, c6, c7, c8[1], c9['k'], c10.b FROM {table} ORDER BY c0"
        assert session.run(query) == [(None,) * len(row), row], table
        assert list(columns(session, table).values())[:7] == [*list(cases)[:5], "string", "date"]


def test_hives_text_follows_its_properties(hive, session, tmp_path):
    listed, skipping = {"id": "int", "name": "string"}, {"skip.header.line.count": "1"}
    piped = text({"field.delim": "|", "serialization.null.format": "-", "escape.delim": "\\"})
    location = write(tmp_path / "piped/a.gz", "id|name\n1|a\\|b\n2|-\n")
    hive.create("piped", listed, piped, location, properties=skipping)
    quoted = text({"separatorChar": ";"}, "OpenCSVSerde")
    hive.create("quoted", dict.fromkeys(listed, "string"), quoted, write(tmp_path / "quoted/a", '1;"a;b"\n'))
    hive.create("empty", listed, text(), tmp_path / "empty")
    hive.attach()
    assert session.run("SELECT * FROM piped ORDER BY id") == [(1, "a|b"), (2, None)]
    assert session.run("SELECT * FROM quoted") == [("1", "a;b")]
    assert session.run("SELECT * FROM empty") == []
    assert "piped" in error(session, "INSERT INTO piped VALUES (3, 'c')")


def test_only_registered_partitions_count_each_with_its_location_and_format(hive, session, tmp_path):
    def q(value):
        return {"q": pa.array([value], pa.int32())}

    root, null = tmp_path / "t", "__HIVE_DEFAULT_PARTITION__"
    hive.create("t", {"q": "int"}, PARQUET, root, {"day": "date", "city": "string"})
    for values, stored, file, content in (
        (["2024-01-01", "Bonn"], PARQUET, root / "day=2024-01-01/city=Bonn/a.parquet", q(1)),
        (["2024-01-02", "a/b=c%20 ö"], ORC, tmp_path / "else where%20/a.orc", q(2)),
        # The metastore's values count, not the folders' names.
        (["2024-01-03", "007"], text({"field.delim": ","}), root / "day=1999-01-01/city=Rome/a", "4,more\n"),
        ([null, null], PARQUET, root / f"day={null}/city={null}/a.parquet", q(8)),
    ):
        hive.add_partition(values, stored, write(file, content))
    write(root / "day=2024-01-04/city=Graz/a.parquet", q(16))
    write(root / "stray.parquet", q(32))
    write(root / "day=2024-01-01/city=Bonn/_SUCCESS", "")
    hive.attach()

    assert columns(session, "t") == {"q": "int", "day": "date", "city": "string"}
    assert session.run("SELECT * FROM t ORDER BY q") == [
        (1, date(2024, 1, 1), "Bonn"),
        (2, date(2024, 1, 2), "a/b=c%20 ö"),
        (4, date(2024, 1, 3), "007"),
        (8, None, None),
    ]
    for condition, total in (("day IS NULL", 8), ("day > '2024-01-01'", 6), ("city = 'Graz'", None)):
        assert session.run(f"SELECT SUM(q) FROM t WHERE {condition}") == [(total,)]
    assert len(session.run("SHOW PARTITIONS t")) == 4

    shutil.rmtree(root / "day=2024-01-01")
    for query in ("SELECT SUM(q) FROM t", "SELECT COUNT(*) FROM t WHERE city = 'Bonn'"):
        assert "day=2024-01-01" in error(session, query)
    assert session.run("SELECT SUM(q) FROM t WHERE day > '2024-01-01'") == [(6,)]


@pytest.mark.parametrize("cache", ["false", "true"])
def test_only_the_partitions_that_a_query_needs_are_asked_for(hive, gateway, tmp_path, cache):
    hive.create("t", {"q": "int"}, text(), tmp_path / "t", {"p": "string", "n": "int"})
    for n in range(1, 6):
        hive.add_partition([f"a/{n}", str(n)], text(), write(tmp_path / f"{n}/a", f"{n}\n"))
    # Whatever asks for this one fails.
    hive.add_partition(["unread", "9"], text(serde="avro.AvroSerDe"), tmp_path / "9")
    hive.attach()
    with Session(gateway, "auto") as session:
        session.run(f"USE {hive.name}", f"SET query.cache.enabled = {cache}")
        assert "AvroSerDe" in error(session, "SELECT SUM(q) FROM t")
        joined = "SELECT SUM(a.q * b.q) FROM t a, (SELECT * FROM t) b WHERE a.p = 'a/3' AND b.n + 1 < 4"
        assert session.run(joined) == session.run(joined) == [(9,)]
        write(tmp_path / "2/b", "10\n")
        assert session.run(joined) == [(39,)]
        assert session.run("SELECT COUNT(*) FROM t WHERE n < 9") == [(6,)]


def test_char_ignores_its_padding_and_parquet_s_timestamps_are_instants(hive, session, tmp_path):
    rows = {"code": ["ab   "], "at": pa.array([datetime(2023, 12, 31, 23, 30)], pa.timestamp("us", "UTC"))}
    hive.create("t", {"code": "char(5)", "at": "timestamp"}, PARQUET, write(tmp_path / "t/a.parquet", rows))
    hive.attach()
    found = session.run("SET TIME ZONE 'Europe/Berlin'", "SELECT at FROM t WHERE code = 'ab'")
    session.run("SET TIME ZONE 'UTC'")
    assert found == [(datetime(2024, 1, 1, 0, 30),)]


def test_a_cube_follows_partitions_and_their_files(hive, metastore, session, tmp_path):
    name, months = f"{hive.name}.t", [[f"2024-0{it}-01"] for it in (1, 2, 3)]
    hive.create("t", {"q": "int"}, text(), tmp_path / "t", {"day": "date"})
    hive.add_partition(months[0], text(), write(tmp_path / "1/a", "1\n"))
    hive.add_partition(months[1], text(), write(tmp_path / "2/a", "2\n"))
    hive.attach()
    session.run("CREATE CUBE c FROM t DIMENSIONS (day) MEASURES (SUM(q)) PARTITION BY day", "BUILD CUBE c")

    def check(route, stale, *totals):
        """The totals are by month, and None for one without rows."""
        query = "SELECT month(day), SUM(q) FROM t GROUP BY day ORDER BY day"
        rows = [(month, total) for month, total in enumerate(totals, 1) if total]
        assert routed(session, query) == (route, rows)
        assert statuses(session, "SHOW SEGMENTS FROM c").count("stale") == stale
        session.run("BUILD CUBE c")

    write(tmp_path / "t/day=2024-03-01/a", "4\n")
    check("cube", 0, 1, 2)
    hive.add_partition(months[2], text(), tmp_path / "t/day=2024-03-01")
    check("hybrid", 0, 1, 2, 4)
    write(tmp_path / "1/b", "8\n")
    check("hybrid", 0, 9, 2, 4)
    write(tmp_path / "2/a", "16\n")
    check("hybrid", 1, 9, 16, 4)
    metastore.move_partition(name, months[1], write(tmp_path / "moved/a", "32\n64\n"))
    check("hybrid", 1, 9, 96, 4)
    # The same file is read in another way.
    without_64 = text({"serialization.null.format": "64"})
    metastore.drop_partition(name, months[1])
    hive.add_partition(months[1], without_64, tmp_path / "moved")
    check("hybrid", 1, 9, 32, 4)
    # The same file gets another day.
    metastore.drop_partition(name, months[1])
    hive.add_partition(["2024-04-01"], without_64, tmp_path / "moved")
    check("hybrid", 1, 9, None, 4, 32)
    metastore.drop_partition(name, months[2])
    check("cube", 1, 9, None, None, 32)
    assert statuses(session, "SHOW CUBES") == ["ready"]


def test_a_cached_result_does_not_outlive_a_partition(hive, metastore, gateway, tmp_path):
    hive.create("t", {"q": "int"}, text(), tmp_path / "t", {"n": "int"})
    hive.attach()
    with Session(gateway, "auto") as caching:
        query = f"SELECT SUM(q * n) FROM {hive.name}.t"
        assert caching.run("SET query.cache.enabled = true", query) == [(None,)]
        write(tmp_path / "rows/a", "1\n")
        for value in (2, 3):
            hive.add_partition([str(value)], text(), tmp_path / "rows")
            assert caching.run(query) == caching.run(query) == [(value,)]
            metastore.drop_partition(f"{hive.name}.t", [str(value)])


def test_what_hive_alone_can_read_is_left_out(hive, metastore, session, tmp_path):
    listed = {"q": "int"}
    hive.create("plain", listed, text(), write(tmp_path / "plain/a", "1\n"))
    hive.create("acid", listed, ORC, tmp_path / "acid", properties={"transactional": "true"})
    handler = {"storage_handler": "org.apache.hadoop.hive.hbase.HBaseStorageHandler"}
    hive.create("handled", listed, text(), tmp_path / "handled", properties=handler)
    hive.create("matched", listed, text({"input.regex": "(.*)"}, "RegexSerDe"), tmp_path / "matched")
    metastore.create_view(f"{hive.name}.seen", listed, "SELECT q FROM plain")
    warnings = hive.attach()
    assert tables(session) == ["plain"]
    source = f"FROM CONNECTION hive {options(database=hive.name)}"
    for table in ("acid", "handled", "matched", "seen"):
        assert table in warnings
        assert table in error(session, f"CREATE EXTERNAL TABLE default.{table} {source}")
    assert session.run(f"CREATE EXTERNAL TABLE default.plain {source}", "SELECT * FROM default.plain") == [
        (1,)
    ]


def test_refresh_follows_the_metastore(hive, metastore, session, tmp_path):
    hive.create("t", {"q": "int"}, text(), tmp_path / "t", {"n": "int"})
    hive.add_partition(["1"], text(), write(tmp_path / "1/a", "1\n"))
    hive.create("old", {"q": "int"}, text(), write(tmp_path / "old/a", "1\n"))
    hive.attach()
    metastore.add_columns(f"{hive.name}.t", {"note": "string"})
    hive.add_partition(["2"], text(), write(tmp_path / "2/a", "2\x01new\n"))
    metastore.drop_table(f"{hive.name}.old")
    hive.create("young", {"q": "int"}, text(), tmp_path / "young")

    assert session.run("SELECT * FROM t ORDER BY q") == [(1, 1), (2, 2)]
    assert "old" in error(session, "SELECT * FROM old")
    session.run(f"REFRESH DATABASE {hive.name}")
    assert tables(session) == ["t", "young"]
    assert session.run("SELECT * FROM t ORDER BY q") == [(1, None, 1), (2, "new", 2)]


def test_hives_locations_must_be_allowed_to_the_owner(hive, metastore, tmp_path):
    outside, query = "source.allowed.locations", f"SELECT SUM(q) FROM {hive.name}.t"
    hive.create("t", {"q": "int"}, text(), tmp_path / "open/t", {"n": "int"})
    hive.add_partition(["1"], text(), write(tmp_path / "open/t/1/a", "1\n"))
    hive.create("closed", {"q": "int"}, text(), write(tmp_path / "closed/a", "2\n"))
    with Tenants(tmp_path / "home", f"___ann___.{outside}={tmp_path}/open") as site:
        site.root.run(
            connection("hive", "HIVE", metastore.port), "GRANT USAGE ON CONNECTION hive TO USER ann"
        )
        site.ann.run(f"CREATE DATABASE {hive.name} FROM CONNECTION hive")
        site.ann.run(f"GRANT SELECT ON DATABASE {hive.name} TO USER eve")
        assert site.eve.run(query) == [(1,)]
        site.ann.refused(f"SELECT * FROM {hive.name}.closed", f"{outside}|not found")

        (tmp_path / "open/t/1/link").symlink_to(tmp_path / "closed/a")
        site.ann.refused(query, outside)
        (tmp_path / "open/t/1/link").unlink()
        hive.add_partition(["2"], text(), tmp_path / "closed")
        for user in (site.ann, site.eve):
            user.refused(query, outside)
        site.root.run(f"CREATE DATABASE roots FROM CONNECTION hive {options(database=hive.name)}")
        assert site.root.run("SELECT SUM(q) FROM roots.t") == [(3,)]
