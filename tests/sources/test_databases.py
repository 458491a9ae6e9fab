"""Reading tables in real MariaDB and PostgreSQL servers."""

import re
from datetime import date, datetime, timedelta
from decimal import Decimal

from faults.deployment import wait_until
from harness.server import quote
from routing.session import Session
from sources.remote import (
    columns,
    error,
    first_column,
    options,
    tables,
)
from sources.shop import (
    ATTACH,
    SALES,
    TOTAL,
    only_mysql,
    only_postgres,
)

# The server's type, a value, and what they become.
NOON = datetime(2024, 2, 29, 12, 34, 56, 123456)
COMMON_TYPES = [
    ("SMALLINT", "-32768", "smallint", -32768),
    ("INT", "2147483647", "int", 2**31 - 1),
    ("BIGINT", "-9223372036854775808", "bigint", -(2**63)),
    ("FLOAT4", "1.2345678", "float", 1.2345678),
    ("FLOAT8", "0.30000000000000004e0", "double", 0.1 + 0.2),
    ("DECIMAL(12, 2)", "-0.05", "decimal(12,2)", Decimal("-0.05")),
    ("DECIMAL(38, 0)", "9" * 38, "decimal(38,0)", 10**38 - 1),
    ("DECIMAL(38, 10)", "10000.0000000001", "decimal(38,10)", Decimal("10000.0000000001")),
    ("DECIMAL(50, 4)", "100000000.5", "decimal(38,4)", Decimal("100000000.5")),
    ("VARCHAR(20)", "'Köln 😀 '", "string", "Köln 😀 "),
    ("TEXT", "''", "string", ""),
    ("DATE", "'1000-01-01'", "date", date(1000, 1, 1)),
    ("DATE", "'9999-12-31'", "date", date(9999, 12, 31)),
    ("TIME(6)", "'23:59:59.999999'", "time", timedelta(days=1, microseconds=-1)),
]
UUID = "123e4567-e89b-12d3-a456-426614174000"
TYPES = {
    "pg": [
        ("BOOLEAN", "true", "boolean", 1),
        ("NUMERIC", "-12.000000000000000001", "decimal(38,18)", Decimal("-12.000000000000000001")),
        ("BYTEA", r"'\x00ff'", "binary", b"\x00\xff"),
        ("TIMESTAMP", f"'{NOON}'", "timestamp", NOON),
        ("TIMESTAMP", "'1969-12-31 23:59:59.5'", "timestamp", datetime(1969, 12, 31, 23, 59, 59, 500000)),
        ("UUID", f"'{UUID}'", "string", UUID),
        ("JSON", """'{"a":  1}'""", "string", '{"a":  1}'),
        ("JSONB", """'{"a":  1}'""", "string", '{"a": 1}'),
        ("INT[]", "'{1,NULL}'", "string", "{1,NULL}"),
        ("INTERVAL", "'1 day'", "string", "1 day"),
        ("POINT", "'(1,2)'", "string", "(1,2)"),
        ("mood", "'sad'", "string", "sad"),
        ("price", "1.5", "decimal(6,2)", Decimal("1.5")),
    ],
    "my": [
        ("TINYINT", "-128", "tinyint", -128),
        ("TINYINT UNSIGNED", "255", "smallint", 255),
        ("SMALLINT UNSIGNED", "65535", "int", 65535),
        ("MEDIUMINT", "-8388608", "int", -8388608),
        ("INT UNSIGNED", "4294967295", "bigint", 2**32 - 1),
        ("BIGINT UNSIGNED", "18446744073709551615", "decimal(20,0)", 2**64 - 1),
        ("VARCHAR(9) CHARACTER SET latin1", "'Köln €'", "string", "Köln €"),
        ("VARBINARY(9)", "x'00ff'", "binary", b"\x00\xff"),
        ("BLOB", "x'00ff'", "binary", b"\x00\xff"),
        ("DATETIME(6)", f"'{NOON}'", "timestamp", NOON),
        ("UUID", f"'{UUID}'", "string", UUID),
        ("JSON", """'{"a":  1}'""", "string", '{"a":  1}'),
        ("ENUM('glad', 'sad')", "'sad'", "string", "sad"),
        ("SET('a', 'b')", "'a,b'", "string", "a,b"),
    ],
}
MOOD = "CREATE TYPE mood AS ENUM ('glad', 'sad')"


def test_types_and_values(remote, attach, session):
    kinds, literals, types, values = zip(*COMMON_TYPES, *TYPES[remote.name], strict=True)
    if remote.name == "pg":
        remote.run(MOOD, "CREATE DOMAIN price AS NUMERIC(6, 2)")
    attach(
        f"CREATE TABLE t ({', '.join(f'c{i} {kind}' for i, kind in enumerate(kinds))})",
        f"INSERT INTO t VALUES ({', '.join(literals)}), ({', '.join(['NULL'] * len(kinds))})",
    )
    nulls, row = session.run("SELECT * FROM t ORDER BY c0")
    assert list(zip(kinds, row, strict=True)) == list(zip(kinds, values, strict=True))
    assert set(nulls) == {None}
    found = columns(session, "t").values()
    assert list(zip(kinds, found, strict=True)) == list(zip(kinds, types, strict=True))


@only_mysql
def test_mysqls_own_kinds_of_numbers_keep_their_values(attach, session):
    attach(
        "CREATE TABLE t (y YEAR, z INT(5) ZEROFILL, flag BOOLEAN, one BIT(1))",
        "INSERT INTO t VALUES (2024, 42, 2, b'1')",
    )
    assert session.run("SELECT y, z, flag, CAST(one AS INT) FROM t") == [(2024, 42, 2, 1)]


@only_mysql
def test_the_servers_limit_on_rows_does_not_cut_a_scan(remote, attach, session):
    remote.run("SET GLOBAL sql_select_limit = 2")
    try:
        attach("CREATE TABLE t (a INT, b INT, c INT)", "INSERT INTO t VALUES (1, 0, 1), (2, 0, 2), (3, 0, 4)")
        assert session.run("SELECT SUM(c) FROM t") == [(7,)]
    finally:
        remote.run("SET GLOBAL sql_select_limit = DEFAULT")


def test_instants_follow_the_sessions_zone_and_not_the_servers(remote, attach, session):
    instant, plain, setting = {
        "pg": ("TIMESTAMPTZ", "TIMESTAMP", "ALTER USER app SET timezone = '{}'"),
        "my": ("TIMESTAMP NULL", "DATETIME", "SET GLOBAL time_zone = '{}'"),
    }[remote.name]
    attach(
        f"CREATE TABLE t (instant {instant}, plain {plain})",
        "INSERT INTO t VALUES ('2024-07-01 12:00:00', '2024-07-01 12:00:00')",
        setting.format("+09:00"),
    )
    try:
        for zone, hour in (("UTC", 12), ("Europe/Berlin", 14)):
            query = (
                f"SELECT * FROM t WHERE instant = '2024-07-01 {hour}:00:00' AND plain = '2024-07-01 12:00:00'"
            )
            rows = session.run(f"SET TIME ZONE '{zone}'", query)
            assert rows == [(datetime(2024, 7, 1, hour), datetime(2024, 7, 1, 12))]
    finally:
        remote.run(setting.format("+00:00"))


UNFIT = {
    "pg": [
        ("NUMERIC", "1e-19"),
        ("NUMERIC", "1e20"),
        ("NUMERIC(5, 2)", "'NaN'"),
        ("NUMERIC", "'Infinity'"),
        ("DATE", "'infinity'"),
        ("DATE", "'0044-03-15 BC'"),
        ("TIMESTAMP", "'0044-03-15 12:00:00 BC'"),
        ("TIMESTAMP", "'-infinity'"),
    ],
    "my": [
        ("DECIMAL(65, 0)", "1" + "0" * 38),
        ("DATE", "'0000-00-00'"),
        ("DATE", "'2024-02-00'"),
        ("DATETIME", "'0000-00-00 00:00:00'"),
        ("TIME", "'-01:00:00'"),
        ("TIME", "'25:00:00'"),
    ],
}


def test_a_value_that_does_not_fit_is_an_error_that_names_its_column(remote, attach, session):
    kinds, literals = zip(*UNFIT[remote.name], strict=True)
    attach(
        f"CREATE TABLE t (id INT, {', '.join(f'unfit{i} {kind}' for i, kind in enumerate(kinds))})",
        f"INSERT INTO t VALUES (1, {', '.join(literals)})",
    )
    for i in range(len(kinds)):
        assert f"unfit{i}" in error(session, f"SELECT unfit{i} FROM t")
    assert session.run("SELECT id FROM t") == [(1,)]


def test_odd_names_match_in_any_letter_case(remote, attach, session):
    attach(
        'CREATE TABLE "Order Lines" ("Id" INT, "select" INT, "a""b" INT, "c`d" INT, "e.f" INT, "Größe?" INT)',
        'INSERT INTO "Order Lines" VALUES (1, 2, 3, 4, 5, 6), (0, 0, 0, 0, 0, 0)',
        '''CREATE VIEW "it's""a`\\view" AS SELECT "Id" FROM "Order Lines"''',
    )
    names = ["ID", "`select`", '`a"b`', '"c`d"', "`e.f`", "`größe?`"]
    query = f"SELECT {', '.join(names)} FROM `order LINES` WHERE {' AND '.join(f'{it} > 0' for it in names)}"
    assert session.run(query) == [(1, 2, 3, 4, 5, 6)]
    assert len(tables(session)) == 2
    for local, name in (("a", "Order Lines"), ("b", "it's\"a`\\view")):
        source = f"FROM CONNECTION {remote.name} {options(database='shop', table=name)}"
        session.run(f"CREATE EXTERNAL TABLE own.{local} {source}")
        assert session.run(f"SELECT SUM(id) FROM own.{local}") == [(1,)]


@only_postgres
def test_a_table_that_cannot_be_read_is_left_out_with_a_warning(remote, session):
    remote.run('CREATE TABLE twins (a INT, "A" INT)', "CREATE TABLE fine (a INT)")
    assert "twins" in str(session.run(ATTACH.format("pg"), "SHOW WARNINGS"))
    session.run("USE shop")
    assert tables(session) == ["fine"]


def test_single_tables_and_what_the_server_lacks(remote, session):
    remote.run(*SALES)
    source = f"FROM CONNECTION {remote.name}"
    assert "shop" in first_column(session, f"SHOW DATABASES {source}")
    session.run("CREATE DATABASE own", "USE own")
    for _ in range(2):
        session.run(f"CREATE EXTERNAL TABLE IF NOT EXISTS sales {source} {options(database='shop')}")
    assert session.run(TOTAL) == [(7,)]
    ((shown,),) = session.run("SHOW CREATE TABLE sales")
    assert session.run("DROP TABLE sales", shown, TOTAL) == [(7,)]
    assert "absent" in error(session, f"CREATE EXTERNAL TABLE absent {source} {options(database='shop')}")
    assert "absent" in error(session, f"CREATE DATABASE absent {source}")
    # Without the option, the database has the same name on both sides.
    assert session.run(f"CREATE DATABASE shop {source}", "SELECT SUM(q) FROM shop.sales") == [(7,)]


@only_postgres
def test_tables_are_read_only_and_never_cached(remote, attach, session):
    attach(*SALES)
    for statement in (
        "INSERT INTO sales VALUES (1, 1)",
        "INSERT OVERWRITE sales VALUES (1, 1)",
        "DELETE FROM sales",
        "TRUNCATE TABLE sales",
    ):
        assert "sales" in error(session, statement)
    session.run("SET query.cache.enabled = true", f"CREATE VIEW total AS {TOTAL}")
    for total in (7, 14):
        assert session.run(TOTAL) == session.run("SELECT * FROM total") == [(total,)]
        remote.run("UPDATE sales SET q = 2 * q")
    session.run("USE default", "DROP DATABASE shop CASCADE")
    assert remote.run(TOTAL) == "28\n"


def test_many_rows_and_a_table_joined_to_itself(remote, attach, session):
    numbers = {"pg": "generate_series(1, 20000) seq", "my": "seq_1_to_20000"}[remote.name]
    attach(f"CREATE TABLE t AS SELECT CAST(seq AS INT) AS n FROM {numbers}")
    assert session.run("SELECT COUNT(*) FROM t") == [(20000,)]
    assert session.run("SELECT COUNT(*), SUM(a.n) FROM t a JOIN t b ON a.n = 2 * b.n") == [(10000, 100010000)]
    # A scan that is left early must not spoil the next.
    for _ in range(3):
        assert len(session.run("SELECT n FROM t WHERE n % 2 = 0 LIMIT 3")) == 3


def test_a_slow_query_ends_with_the_statements_timeout(remote, attach, session, gateway):
    sleep = {"pg": "pg_sleep(20)::text", "my": "sleep(20)"}[remote.name]
    attach(f"CREATE VIEW slow AS SELECT {sleep} AS s", *SALES)
    with Session(gateway, "auto") as impatient:
        began = datetime.now()
        impatient.run("SET operation.query.timeout = 500ms")
        assert re.search("time", error(impatient, "SELECT * FROM shop.slow"))
    assert session.run(TOTAL) == [(7,)]
    # A query that went on would hold the view, and load the server.
    running = {
        "pg": "SELECT count(*) FROM pg_stat_activity WHERE wait_event = 'PgSleep'",
        "my": "SELECT count(*) FROM information_schema.processlist WHERE state = 'User sleep'",
    }[remote.name]
    wait_until(lambda: remote.run(running) == "0\n", 0.1)
    assert datetime.now() - began < timedelta(seconds=15)


def test_the_server_gets_only_the_columns_and_the_filters_that_are_safe(remote, attach, session):
    attach(
        "CREATE TABLE t (wanted INT, unwanted INT, n INT, day DATE, s VARCHAR(9))",
        "INSERT INTO t VALUES (1, 1, 4711, '2024-03-01', 'abc')",
    )

    def sent(clauses):
        query = f"SELECT wanted FROM t {clauses}"
        explained = "\n".join(str(it) for row in session.run(f"EXPLAIN {query}") for it in row)
        before = len(remote.log())
        assert session.run(query) == [(1,)]
        pattern = r"SELECT .*wanted.* FROM .*shop.*"
        logged, shown = re.findall(pattern, remote.log()[before:])[-1], re.findall(pattern, explained)[-1]
        assert logged.strip() in shown and "unwanted" not in shown
        return logged.partition("FROM")[2]

    assert "WHERE" not in sent("")
    for condition, parts in {
        "n = 4711": ["4711"],
        "n BETWEEN 4000 AND 5000": ["4000", "5000"],
        "n IN (1, 2, 3, 4, 4711)": ["4711"],
        "day >= DATE '2024-02-01' OR n IS NULL": ["2024-02-01", " OR ", "IS NULL"],
        "s IS NOT NULL": ["IS NOT NULL"],
        "s = 'abc'": ["abc"],
        "s IN ('abc', 'b', 'c', 'd', 'xyz')": ["abc", "xyz"],
        "n > 4000 AND length(s) = 3": ["4000"],
    }.items():
        clauses = sent(f"WHERE {condition}")
        assert all(part in clauses for part in ("WHERE", *parts)), (condition, clauses)
    for condition in ("s > 'a'", "s <> 'x'", "s LIKE 'a%'", "n = 1 OR length(s) = 3", "s IN ('abc', 'ö')"):
        assert "WHERE" not in sent(f"WHERE {condition}"), condition
    assert "LIMIT 5" in sent("LIMIT 5")
    assert "LIMIT" not in sent("WHERE s = 'abc' LIMIT 5")


def assert_filters_as_on_a_copy(session, conditions):
    """The table `t` has the column `id`. Each of its conditions goes to the server by itself."""
    session.run("CREATE TABLE own.copy AS SELECT * FROM t")
    listed = ", ".join(f"({it}) AS c{i}" for i, it in enumerate(conditions))
    truths = session.run(f"SELECT id, {listed} FROM own.copy ORDER BY id")
    expected = {it: [row[0] for row in truths if row[i]] for i, it in enumerate(conditions, 1)}
    found = {}
    for condition in conditions:
        outcome = session.attempt(f"SELECT id FROM t WHERE {condition}")
        found[condition] = outcome.error or sorted(row[0] for row in outcome.rows)
    assert found == expected
    assert sum(map(bool, expected.values())) > len(conditions) / 2


def test_no_collation_or_odd_constant_changes_an_answer(remote, attach, session):
    words = ["a", "A", "a ", "a    ", "á", "b", "", "it's", "\\", "\\'", "a\\b", "%", "?", "$1", "a\nb", "0"]
    if remote.name == "pg":
        remote.run(
            MOOD, "CREATE COLLATION ci (provider = icu, locale = 'und-u-ks-level1', deterministic = false)"
        )
        kinds = "s VARCHAR(9) COLLATE ci, c CHAR(5), m mood, u UUID, j JSON, ip INET"
    else:
        kinds = "s VARCHAR(9) COLLATE utf8mb4_general_ci, c CHAR(5) CHARACTER SET latin1"
        kinds += ", m ENUM('glad', 'sad'), u UUID, j JSON, ip INET4"
    literals = ["'" + it.replace("'", "''") + "'" for it in words]
    rows = [f"({i}, {it}, {it}, 'sad', '{UUID}', '[1]', '127.0.0.1')" for i, it in enumerate(literals)]
    attach(
        f"CREATE TABLE t (id INT, {kinds})",
        f"INSERT INTO t VALUES {', '.join(rows)}",
        "INSERT INTO t (id) VALUES (99)",
    )
    assert first_column(session, "SELECT s FROM t ORDER BY id") == [*words, None]
    conditions = [f"s = {quote(it)}" for it in (*words, "' OR ''='", "\\' OR 1=1 -- ", "a\0")]
    conditions += ["s <> 'a'", "NOT (s = 'a')", "s > 'B'", "s < 'a'", "s BETWEEN 'A' AND 'a'", "s LIKE 'a%'"]
    conditions += ["s IN ('a', 'b', 'c', '\\\\', NULL)", "s NOT IN ('a', 'b', 'c', 'd')", "s IS NULL"]
    conditions += ["NOT (s = 'a' AND id < 9)", "(s = 'a') IS NOT TRUE", "(s = 'a') = false", "s <=> NULL"]
    conditions += ["c = 'a'", "c = 'a    '", "c <> 'a'", "c = '😀'", "c IN ('a    ', 'b', 'c', 'd')"]
    conditions += ["m = 'sad'", "m = 'other'", "m = '2'", f"u = '{UUID}'", "u = 'other'", "j = '[1]'"]
    conditions += ["ip = '127.0.0.1'", "ip = '127.0.0.1/32'", "j IS NULL"]
    assert_filters_as_on_a_copy(session, conditions)
    # The server finds four rows, of which the first is not the one.
    assert session.run("SELECT id FROM t WHERE s = 'A' LIMIT 1") == [(1,)]


def test_no_rounding_or_range_changes_an_answer(remote, attach, session):
    moment = {"pg": "TIMESTAMP", "my": "DATETIME(6)"}[remote.name]
    rows = [
        "(1, 9007199254740993, 0.1, 0.1, 0.1, '2024-02-29', '2024-02-29 12:00:00.000001', true)",
        "(2, 9007199254740992, -0.01, -0e0, '-0', '1000-01-01', '1969-12-31 23:59:59.999999', false)",
        "(3, -1, 99999999.99, 16777216, 1e300, '9999-12-31', '2024-02-29 00:00:00', true)",
        "(4, NULL, NULL, NULL, NULL, NULL, NULL, NULL)",
    ]
    rows += {
        "pg": [
            "(5, 0, 0, 'NaN', 'NaN', '0001-01-01', '0001-01-01 00:00:00', true)",
            "(6, 0, 0, '-Infinity', 'Infinity', NULL, '9999-12-31 23:59:59', true)",
        ],
        "my": ["(5, 0, 0, 0, 5e-324, '0001-01-01', '0001-01-01 00:00:00', 2)"],
    }[remote.name]
    attach(
        "CREATE TABLE t (id INT, n BIGINT, d DECIMAL(10, 2), f FLOAT4, x FLOAT8, day DATE,"
        f" ts {moment}, flag BOOLEAN)",
        f"INSERT INTO t VALUES {', '.join(rows)}",
    )
    nan, infinity = "CAST('NaN' AS DOUBLE)", "CAST('Infinity' AS DOUBLE)"
    conditions = ["n = 9007199254740993", "n <> 9007199254740992", "n = 9007199254740992e0", "n < -0.5"]
    conditions += ["0 > n", "n NOT IN (-1, 1, 2, 3)", "n NOT IN (-1, 1, 2, NULL)", "id < 3000000000"]
    conditions += ["d = 0.1", "d > -0.011", "d = -0.01", "d = 1e-1", "NOT (d > 0 OR n IS NULL)"]
    conditions += ["f = CAST(0.1 AS FLOAT)", "f <= CAST(0.1 AS FLOAT)", "f > 0.1", "f = 16777217", "f < 0"]
    conditions += ["x = 0.1", "x = 0", "x < 0", "x > 0", "x <> 1e300", f"x = {nan}", f"x < {nan}"]
    conditions += [f"x < {infinity}", f"x IN ({nan}, 0.1, 1, 2)"]
    conditions += ["day = '2024-02-29'", "day < DATE '1000-01-02'", "day > DATE '0000-01-01'"]
    conditions += ["day < date_add(DATE '9999-12-31', 9)", "day < TIMESTAMP '2024-02-29 00:00:01'"]
    conditions += ["ts = '2024-02-29 12:00:00.000001'", "ts < '1970-01-01'", "ts = DATE '2024-02-29'"]
    conditions += ["ts > '2024-02-29 12:00:00'", "flag = true", "flag <> false", "flag IS NULL"]
    assert_filters_as_on_a_copy(session, conditions)
