"""The database that the tests keep in MariaDB and PostgreSQL."""

import pytest

from sources.remote import options

ATTACH = "CREATE DATABASE shop FROM CONNECTION {} OPTIONS (database = 'shop')"
SALES = [
    "CREATE TABLE stores (id INT, city VARCHAR(20), phone VARCHAR(20))",
    "INSERT INTO stores VALUES (1, 'Bonn', '1'), (2, 'Graz', '2')",
    "CREATE TABLE sales (store INT, q INT)",
    "INSERT INTO sales VALUES (1, 1), (1, 2), (2, 4)",
    "CREATE TABLE version (n INT)",
    "INSERT INTO version VALUES (1)",
]
TOUCH = "UPDATE version SET n = n + 1"
WATCHED = options(change_query="SELECT n FROM shop.version")
CUBE = "CREATE CUBE c FROM sales DIMENSIONS (store) MEASURES (SUM(q))"
JOINED_CUBE = "CREATE CUBE c FROM {} JOIN stores ON store = id DIMENSIONS (city) MEASURES (SUM(q))"
TOTAL = "SELECT SUM(q) FROM sales"
BY_CITY = "SELECT city, SUM(q) FROM {} JOIN stores ON store = id GROUP BY city ORDER BY city"

# Also for what is the same with either server.
only_postgres = pytest.mark.parametrize("remote", ["pg"], indirect=True)
only_mysql = pytest.mark.parametrize("remote", ["my"], indirect=True)
