"""Enough facts for indexes and for the choice of cuboids. Coprime moduli make the columns independent."""

ROWS = 120_000
TABLES = [
    "CREATE TABLE shops AS SELECT CAST(value AS INT) AS id, 'city ' || value % 7 AS city FROM range(49)",
    f"""CREATE TABLE facts AS SELECT value AS serial, CAST(value % 49 AS INT) AS shop,
        CAST(value % 3 AS INT) AS kind, NULLIF('brand ' || value % 101, 'brand 0') AS brand,
        value * 7919 % 100003 AS code, date_add(DATE '2024-01-01', CAST(value % 59 AS INT)) AS day,
        (value % 11 - 5) * -0.5e0 AS weight, CAST(value % 13 AS DECIMAL(5,1)) AS size,
        value % 1000 AS amount FROM range({ROWS})""",
]
STAR = "facts JOIN shops ON shop = id"
