"""A cube with every measure, and queries that need each."""

from routing.difference import difference
from upkeep.site import Site

_FACTS = """
    SELECT CAST(value % 7 AS INT) AS store, 'buyer ' || (value * 31 % 211) AS buyer, value % 13 AS item,
        CASE WHEN value % 11 > 0 THEN CAST(value % 97 AS INT) END AS q,
        CAST(value % 1000 / 8 AS DECIMAL(9, 3)) AS price, CAST(value % 89 AS DOUBLE) / 4 AS weight,
        make_date(2024, CAST(1 + value % 2 AS INT), CAST(1 + value % 3 % 2 AS INT)) AS day
    FROM generate_series(1, 3000)
"""
TABLES = [
    "CREATE TABLE stores (id INT, city STRING, mayor STRING)",
    # The stores 0 and 6 are missing.
    "INSERT INTO stores VALUES (1, 'Oslo', 'Ann'), (2, 'Oslo', 'Ann'), (3, 'Rome', 'Bo'), (4, '東京', 'Cy'),"
    " (5, NULL, NULL)",
    "CREATE TABLE sales (store INT, buyer STRING, item BIGINT, q INT, price DECIMAL(9, 3), weight DOUBLE)"
    " PARTITIONED BY (day DATE)",
    f"INSERT INTO sales {_FACTS}",
]
_STAR = "FROM sales JOIN stores ON store = id"
_AGGREGATES = """
    COUNT(q), SUM(q), SUM(price), SUM(weight), SUM(q) FILTER (WHERE item > 6), MIN(buyer), MAX(price),
    COUNT(DISTINCT buyer), COUNT(DISTINCT q), COUNT(DISTINCT buyer, item), APPROX_COUNT_DISTINCT(buyer),
    AVG(price), PERCENTILE_APPROX(price, 0.5), VAR_POP(weight), CORR(weight, q)
"""
CUBE = f"""
    CREATE CUBE c {_STAR} DIMENSIONS (day, city)
    MEASURES ({_AGGREGATES}, COLLECT_SET(item), EXTENDED_COLUMN(city, mayor), TOP_N(SUM(q), item, 3))
    PARTITION BY day CUBOIDS (BASE, (city), ())
"""
_ALL = f"COUNT(*), {_AGGREGATES}, STDDEV_SAMP(weight), COVAR_POP(weight, q), sort_array(COLLECT_SET(item))"
GROUPINGS = [
    f"SELECT {_ALL} {_STAR}",
    f"SELECT city, mayor, {_ALL} {_STAR} GROUP BY city, mayor",
    f"SELECT day, city, {_ALL} {_STAR} GROUP BY day, city",
    f"SELECT city, INTERSECT_COUNT(buyer, day, array('2024-01-01', '2024-02-02')) {_STAR} GROUP BY city",
]
TOP = f"""
    SELECT item, SUM(q) {_STAR} WHERE day = '2024-02-02' AND city = 'Oslo'
    GROUP BY item ORDER BY SUM(q) DESC LIMIT 2
"""


def assert_same_answers(ours: Site, local: Site) -> None:
    """Our cube gives what `local` gives from a cube that it builds, and from the source."""
    local.run(*TABLES, CUBE, "BUILD CUBE c")
    ours.run("SET cube.routing = require")
    for routing in ("require", "off"):
        local.run(f"SET cube.routing = {routing}")
        for query in (*GROUPINGS, TOP):
            answer = ours.session.attempt(query)
            assert answer.rows, answer.error
            assert not difference(query, answer, local.session.attempt(query)), query
