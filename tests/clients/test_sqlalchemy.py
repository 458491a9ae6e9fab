"""SQLAlchemy's reflection and queries, on its MySQL dialects and on PyHive's."""

from contextlib import contextmanager
from datetime import date

import pytest
import sqlalchemy
from conftest import BY_CITY, STAR, TOTALS
from sqlalchemy import func, text, types

MYSQL_DRIVERS = ["mysql+pymysql", "mysql+mysqlconnector"]
TYPES = {
    "TINYINT": types.Integer,
    "SMALLINT": types.SmallInteger,
    "INT": types.Integer,
    "BIGINT": types.BigInteger,
    "FLOAT": types.Float,
    "DOUBLE": types.Float,
    "DECIMAL(10,2)": types.Numeric,
    "STRING": types.String,
    "DATE": types.Date,
    "TIMESTAMP": types.DateTime,
}

# SQLAlchemy only warns of a type or a line of SHOW CREATE TABLE that it cannot read.
pytestmark = pytest.mark.filterwarnings("error::sqlalchemy.exc.SAWarning")


@contextmanager
def connect(gateway, driver, database="shop"):
    port = gateway.port if driver == "hive" else gateway.mysql_port
    engine = sqlalchemy.create_engine(f"{driver}://ann@{gateway.host}:{port}/{database}")
    try:
        with engine.connect() as connection:
            yield connection
    finally:
        engine.dispose()


@pytest.mark.parametrize("driver", MYSQL_DRIVERS)
def test_builds_reflects_and_queries_a_cube(gateway, driver):
    with connect(gateway, driver, "default") as connection:
        for statement in STAR:
            connection.execute(text(statement))
        connection.commit()
        schema = sqlalchemy.MetaData(schema="shop")
        schema.reflect(connection)
        sales, stores = schema.tables["shop.sales"], schema.tables["shop.stores"]
        totals = sqlalchemy.select(stores.c.city, func.sum(sales.c.price))
        totals = totals.join_from(sales, stores, sales.c.store == stores.c.id)
        totals = totals.group_by(stores.c.city).order_by(stores.c.city)
        assert connection.execute(totals).all() == TOTALS
        assert connection.execute(totals.limit(1).offset(1)).all() == TOTALS[1:]
        assert connection.execute(totals.where(stores.c.city.contains("ö"))).all() == TOTALS[:1]


@pytest.mark.parametrize("driver", MYSQL_DRIVERS)
def test_browses_over_mysql(shop, driver):
    with connect(shop, driver) as connection:
        inspector = sqlalchemy.inspect(connection)
        assert inspector.default_schema_name == "shop"
        assert {"default", "shop"} <= set(inspector.get_schema_names())
        assert inspector.get_table_names() == ["sales", "stores"]
        assert inspector.get_view_names("shop") == ["cities"]
        assert "city" in inspector.get_view_definition("cities")
        assert [it["name"] for it in inspector.get_columns("cities")] == ["city"]
        columns = [(it["name"], it["nullable"], it["comment"]) for it in inspector.get_columns("stores")]
        assert columns == [("id", True, None), ("city", True, "where it is")]
        price = inspector.get_columns("sales", "shop")[1]["type"]
        assert (price.precision, price.scale) == (10, 2)
        assert inspector.get_pk_constraint("sales")["constrained_columns"] == []
        assert inspector.get_foreign_keys("sales") == inspector.get_indexes("sales") == []


def test_browses_over_thrift(shop):
    with connect(shop, "hive") as connection:
        inspector = sqlalchemy.inspect(connection)
        assert {"default", "shop", "system"} <= set(inspector.get_schema_names())
        assert inspector.get_table_names("shop") == ["cities", "sales", "stores"]
        assert [it["name"] for it in inspector.get_columns("stores", "shop")] == ["id", "city"]
        assert inspector.get_indexes("stores") == []
        assert connection.execute(text(BY_CITY)).all() == TOTALS


@pytest.mark.parametrize("driver", [*MYSQL_DRIVERS, "hive"])
@pytest.mark.parametrize("database", [None, "shop"])
def test_knows_a_missing_table(shop, driver, database):
    with connect(shop, driver) as connection:
        inspector = sqlalchemy.inspect(connection)
        assert inspector.has_table("sales", database) and inspector.has_table("cities", database)
        assert not inspector.has_table("nowhere", database)
        assert not inspector.has_table("sales", "nowhere")
        with pytest.raises(sqlalchemy.exc.NoSuchTableError):
            inspector.get_columns("nowhere", database)


@pytest.mark.parametrize("driver", [*MYSQL_DRIVERS, "hive"])
def test_reflects_each_type(gateway, driver):
    further = ["BOOLEAN", "BINARY", "ARRAY<INT>", "MAP<STRING,INT>", "STRUCT<x:INT>"]
    columns = ", ".join(f"`größe {n}` {kind}" for n, kind in enumerate([*TYPES, *further]))
    gateway.run(f"CREATE TABLE t ({columns})", "INSERT INTO t (`größe 8`) VALUES ('2024-02-29')")
    with connect(gateway, driver, "default") as connection:
        table = sqlalchemy.Table("t", sqlalchemy.MetaData(), autoload_with=connection)
        assert len(table.columns) == len(TYPES) + len(further)
        for column, expected in zip(table.columns, TYPES.values(), strict=False):
            # PyHive wraps some types.
            assert isinstance(getattr(column.type, "impl", column.type), expected), column
        assert connection.scalar(sqlalchemy.select(table.c["größe 8"])) == date(2024, 2, 29)
