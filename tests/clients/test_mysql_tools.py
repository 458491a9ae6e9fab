"""What tools that these tests cannot start send when they connect and browse."""

from datetime import date
from decimal import Decimal

import pytest
from conftest import BY_CITY, TOTALS
from mysql_drivers import py_mysql, records, rows

CONNECTOR_J_VARIABLES = """
    character_set_client character_set_connection character_set_results character_set_server collation_server
    collation_connection init_connect interactive_timeout license lower_case_table_names max_allowed_packet
    net_write_timeout performance_schema sql_mode system_time_zone time_zone transaction_isolation
    wait_timeout
"""
# Tools read these by name or by place.
LAYOUTS = {
    "SHOW SCHEMAS": "Database",
    "SHOW FULL TABLES FROM `shop`": "Tables_in_shop Table_type",
    "SHOW COLUMNS FROM sales FROM shop": "Field Type Null Key Default Extra",
    "SHOW FULL COLUMNS FROM shop.sales": "Field Type Collation Null Key Default Extra Privileges Comment",
    "SHOW CREATE TABLE shop.sales": "Table Create_Table",
    "SHOW CREATE VIEW shop.cities": "View Create_View character_set_client collation_connection",
    "SHOW CREATE DATABASE shop": "Database Create_Database",
    "SHOW TABLE STATUS FROM shop": """Name Engine Version Row_format Rows Avg_row_length Data_length
        Max_data_length Index_length Data_free Auto_increment Create_time Update_time Check_time Collation
        Checksum Create_options Comment""",
    "SHOW KEYS FROM sales FROM shop": """Table Non_unique Key_name Seq_in_index Column_name Collation
        Cardinality Sub_part Packed Null Index_type Comment Index_comment Visible Expression""",
    "SHOW ENGINES": "Engine Support Comment Transactions XA Savepoints",
    "SHOW CHARSET": "Charset Description Default_collation Maxlen",
    "SHOW COLLATION": "Collation Charset Id Default Compiled Sortlen Pad_attribute",
    "SHOW PLUGINS": "Name Status Type Library License",
    "SHOW GLOBAL VARIABLES": "Variable_name Value",
    "SHOW SESSION STATUS": "Variable_name Value",
    "SHOW WARNINGS": "Level Code Message",
    "SELECT * FROM information_schema.SCHEMATA": """CATALOG_NAME SCHEMA_NAME DEFAULT_CHARACTER_SET_NAME
        DEFAULT_COLLATION_NAME SQL_PATH DEFAULT_ENCRYPTION""",
    "SELECT * FROM information_schema.TABLES": """TABLE_CATALOG TABLE_SCHEMA TABLE_NAME TABLE_TYPE ENGINE
        VERSION ROW_FORMAT TABLE_ROWS AVG_ROW_LENGTH DATA_LENGTH MAX_DATA_LENGTH INDEX_LENGTH DATA_FREE
        AUTO_INCREMENT CREATE_TIME UPDATE_TIME CHECK_TIME TABLE_COLLATION CHECKSUM CREATE_OPTIONS
        TABLE_COMMENT""",
    "SELECT * FROM information_schema.COLUMNS": """TABLE_CATALOG TABLE_SCHEMA TABLE_NAME COLUMN_NAME
        ORDINAL_POSITION COLUMN_DEFAULT IS_NULLABLE DATA_TYPE CHARACTER_MAXIMUM_LENGTH CHARACTER_OCTET_LENGTH
        NUMERIC_PRECISION NUMERIC_SCALE DATETIME_PRECISION CHARACTER_SET_NAME COLLATION_NAME COLUMN_TYPE
        COLUMN_KEY EXTRA PRIVILEGES COLUMN_COMMENT GENERATION_EXPRESSION SRS_ID""",
}


@pytest.fixture
def connection(shop):
    with py_mysql(shop, database="shop", autocommit=True) as opened:
        yield opened


@pytest.mark.parametrize(("statement", "names"), LAYOUTS.items(), ids=LAYOUTS)
def test_layouts_are_mysqls(connection, statement, names):
    with connection.cursor() as cursor:
        cursor.execute(statement)
        assert [column[0].replace(" ", "_") for column in cursor.description] == names.split()


def test_connector_j(connection):
    names = CONNECTOR_J_VARIABLES.split()
    (variables,) = records(
        connection,
        "/* mysql-connector-j-9.1.0 */SELECT  @@session.auto_increment_increment AS auto_increment_increment"
        + "".join(f", @@{it} AS {it}" for it in names),
    )
    assert list(variables) == ["auto_increment_increment", *names]
    assert variables["character_set_client"] == "utf8mb4"
    assert isinstance(variables["max_allowed_packet"], int)
    for statement in [
        "SET NAMES utf8mb4",
        "SET character_set_results = NULL",
        "SET autocommit=1",
        f"SET sql_mode='{variables['sql_mode']},STRICT_TRANS_TABLES'",
        "SET SESSION TRANSACTION ISOLATION LEVEL READ COMMITTED",
        "set session transaction read only",
    ]:
        assert rows(connection, statement) == []
    state = "SELECT @@session.transaction_read_only, @@session.transaction_isolation, @@autocommit"
    assert rows(connection, state) == [(1, "READ-COMMITTED", 1)]
    keywords = "SELECT WORD FROM INFORMATION_SCHEMA.KEYWORDS WHERE RESERVED=1 ORDER BY WORD"
    assert ("SELECT",) in rows(connection, keywords)

    rows(connection, "SET sql_select_limit=1")
    assert rows(connection, BY_CITY) == TOTALS[:1]
    assert rows(connection, f"{BY_CITY} LIMIT 2") == TOTALS
    rows(connection, "SET sql_select_limit=DEFAULT")
    assert rows(connection, BY_CITY) == TOTALS


def test_dbeaver(connection):
    def ask(statement):
        return records(connection, f"/* ApplicationName=DBeaver 24.3.0 - Metadata */ {statement}")

    assert "utf8mb4" in [it["Charset"] for it in ask("SHOW CHARSET")]
    (server,) = ask("SELECT @@GLOBAL.character_set_server,@@GLOBAL.collation_server")
    assert server["@@GLOBAL.collation_server"] in [it["Collation"] for it in ask("SHOW COLLATION")]
    assert len(ask("SHOW VARIABLES LIKE 'lower_case_table_names'")) == 1
    assert len(ask("SHOW VARIABLES WHERE Variable_name IN ('version', 'sql_mode')")) == 2
    assert ask("SHOW DATABASES LIKE 'sh_p'") == [{"Database (sh_p)": "shop"}]
    tables = [tuple(it.values()) for it in ask("SHOW FULL TABLES FROM shop")]
    assert tables == [("cities", "VIEW"), ("sales", "BASE TABLE"), ("stores", "BASE TABLE")]
    assert len(ask("SHOW FULL TABLES FROM shop WHERE Tables_in_shop = 'sales'")) == 1
    assert [it["Name"] for it in ask("SHOW TABLE STATUS FROM shop LIKE 'sales'")] == ["sales"]
    _, price = ask(
        "SELECT * FROM information_schema.COLUMNS WHERE TABLE_SCHEMA='shop' AND TABLE_NAME='sales' "
        "ORDER BY ORDINAL_POSITION"
    )
    wanted = ["ORDINAL_POSITION", "DATA_TYPE", "COLUMN_TYPE", "NUMERIC_PRECISION", "NUMERIC_SCALE"]
    assert [price[it] for it in wanted] == [2, "decimal", "decimal(10,2)", 10, 2]
    for table, database in [
        ("STATISTICS", "TABLE_SCHEMA"),
        ("KEY_COLUMN_USAGE", "TABLE_SCHEMA"),
        ("TABLE_CONSTRAINTS", "TABLE_SCHEMA"),
        ("REFERENTIAL_CONSTRAINTS", "CONSTRAINT_SCHEMA"),
        ("ROUTINES", "ROUTINE_SCHEMA"),
        ("TRIGGERS", "TRIGGER_SCHEMA"),
    ]:
        assert ask(f"SELECT * FROM information_schema.{table} WHERE {database}='shop'") == []


def test_metabase(connection):
    zones = """
        SELECT @@GLOBAL.time_zone AS global_tz, @@system_time_zone AS system_tz,
            time_format(timediff(now(), convert_tz(now(), @@GLOBAL.time_zone, '+00:00')), '%H:%i')
            AS 'offset';
    """
    fields = """
        SELECT `c`.`column_name` AS `name`, `c`.`ordinal_position` - 1 AS `database-position`,
            NULL AS `table-schema`, IF(`column_type` = 'tinyint(1)', 'BIT', UPPER(`c`.`data_type`)) AS `type`,
            (`column_default` IS NULL OR LOWER(`column_default`) = 'null') AND `is_nullable` = 'NO'
                AND NOT (`c`.`extra` = 'auto_increment') AS `database-required`,
            `c`.`column_key` = 'PRI' AS `pk?`, `generation_expression` <> '' AS `database-is-generated`,
            NULLIF(`c`.`column_comment`, '') AS `field-comment`
        FROM `information_schema`.`columns` AS `c`
        WHERE c.table_schema not in ('information_schema','performance_schema','sys','mysql')
            AND `c`.`table_schema` = 'shop' AND LOWER(`c`.`table_name`) IN ('sales')
        ORDER BY `c`.`table_name` ASC, `c`.`ordinal_position` ASC
    """
    foreign_keys = """
        SELECT `a`.`referenced_table_name`, `a`.`referenced_column_name`, `a`.`table_name`, `a`.`column_name`
        FROM `information_schema`.`key_column_usage` AS `a`
        INNER JOIN `information_schema`.`table_constraints` AS `b`
            USING (`constraint_schema`, `constraint_name`, `table_name`)
        WHERE `b`.`constraint_type` = 'FOREIGN KEY' AND `a`.`referenced_table_schema` IS NOT NULL
        ORDER BY `a`.`table_name` ASC
    """
    assert records(connection, zones)[0]["offset"] == "00:00"
    assert rows(connection, "SHOW VARIABLES LIKE 'partial_revokes';") in ([], [("partial_revokes", "OFF")])
    assert rows(connection, "SET @@session.time_zone = 'Europe/Berlin';") == []
    assert rows(connection, fields) == [
        ("store", 0, None, "INT", 0, 0, 0, None),
        ("price", 1, None, "DECIMAL", 0, 0, 0, None),
    ]
    assert rows(connection, foreign_keys) == []
    assert rows(connection, "SELECT TRUE AS `_` FROM `shop`.`sales` WHERE 1 <> 1 LIMIT 0") == []


def test_grafana(connection):
    tables = """
        SELECT table_name FROM information_schema.tables WHERE table_schema = database() ORDER BY table_name
    """
    labels = """
        SELECT column_name, column_comment FROM information_schema.columns
        WHERE table_schema = database() AND table_name = 'stores'
            AND data_type IN ('text', 'tinytext', 'mediumtext', 'longtext', 'varchar', 'char')
    """
    databases = """
        SELECT DISTINCT TABLE_SCHEMA from information_schema.TABLES where TABLE_TYPE != 'SYSTEM VIEW'
        ORDER BY TABLE_SCHEMA
    """
    assert rows(connection, tables) == [("cities",), ("sales",), ("stores",)]
    assert rows(connection, labels) == [("city", "where it is")]
    assert ("shop",) in rows(connection, databases)


@pytest.mark.parametrize(
    ("grain", "expected"),
    [
        (
            "DATE(DATE_SUB(day, INTERVAL DAYOFMONTH(day) - 1 DAY))",
            [(date(2024, 2, 1), 6), (date(2024, 4, 1), 8)],
        ),
        ("DATE(DATE_SUB(day, INTERVAL DAYOFYEAR(day) - 1 DAY))", [(date(2024, 1, 1), 14)]),
        (
            "MAKEDATE(YEAR(day), 1) + INTERVAL QUARTER(day) QUARTER - INTERVAL 1 QUARTER",
            [(date(2024, 1, 1), 6), (date(2024, 4, 1), 8)],
        ),
    ],
    ids=["month", "year", "quarter"],
)
def test_supersets_charts_come_from_the_cube(gateway, grain, expected):
    gateway.run(
        "CREATE TABLE orders (day DATE, price DECIMAL(10,2))",
        "INSERT INTO orders VALUES ('2023-12-31', 1), ('2024-02-01', 2), "
        "('2024-02-29', 4), ('2024-04-02', 8)",
        "CREATE CUBE daily FROM orders DIMENSIONS (day) MEASURES (SUM(price))",
        "BUILD CUBE daily",
    )
    chart = f"""
        SELECT {grain} AS day, sum(price) AS `SUM(price)` FROM `default`.orders
        WHERE day >= STR_TO_DATE('2024-01-01', '%Y-%m-%d') GROUP BY {grain} ORDER BY `SUM(price)` LIMIT 10000
    """
    with py_mysql(gateway, "ann?cube.routing=require") as connection:
        assert records(connection, chart) == [{"day": day, "SUM(price)": Decimal(it)} for day, it in expected]
