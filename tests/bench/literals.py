"""The 13 queries with other literals, which select as many rows as the original ones."""

import calendar
import re
from random import Random

from duckdb import DuckDBPyConnection

from harness import ssb

# The last year of the data is not whole.
_YEARS = range(1992, 1998)


class Literals:
    def __init__(self, reference: DuckDBPyConnection, seed: int) -> None:
        self._random = Random(seed)
        places = "SELECT c_region, c_nation, list(DISTINCT c_city ORDER BY c_city) FROM customer GROUP BY ALL"
        self._places = reference.execute(f"{places} ORDER BY ALL").fetchall()
        goods = "SELECT p_category, list(DISTINCT p_brand1 ORDER BY p_brand1) FROM part GROUP BY ALL"
        self._goods = reference.execute(f"{goods} ORDER BY ALL").fetchall()

    def fresh(self, name: str) -> str:
        random = self._random
        (region, nation, cities), (category, brands) = random.choice(self._places), random.choice(self._goods)
        year, month, discount = random.choice(_YEARS), random.randint(1, 12), random.randint(1, 8)
        quantity, brand = random.randint(1, 41), random.randrange(max(1, len(brands) - 7))
        (city, other_city), (maker, other_maker) = random.sample(cities, 2), random.sample(range(1, 6), 2)
        first = random.choice(_YEARS[:2])
        new = {
            r"'(?:AMERICA|ASIA|EUROPE)'": f"'{region}'",
            r"'UNITED STATES'": f"'{nation}'",
            r"'UNITED KI1'": f"'{city}'",
            r"'UNITED KI5'": f"'{other_city}'",
            r"'MFGR#1'": f"'MFGR#{maker}'",
            r"'MFGR#2'": f"'MFGR#{other_maker}'",
            r"'MFGR#\d\d'": f"'{category}'",
            r"'MFGR#2228'": f"'{brands[: brand + 8][-1]}'",
            r"'MFGR#\d{4}'": f"'{brands[brand]}'",
            r"'Dec1997'": f"'{calendar.month_abbr[month]}{year}'",
            r"d_yearmonthnum = \d+": f"d_yearmonthnum = {year}{month:02}",
            r"d_weeknuminyear = \d+": f"d_weeknuminyear = {random.randint(1, 52)}",
            r"d_year = 1998": f"d_year = {year + 1}",
            r"d_year = \d+": f"d_year = {year}",
            r"d_year >= 1992 AND d_year <= 1997": f"d_year >= {first} AND d_year <= {first + 5}",
            r"lo_discount BETWEEN \d+ AND \d+": f"lo_discount BETWEEN {discount} AND {discount + 2}",
            r"lo_quantity BETWEEN \d+ AND \d+": f"lo_quantity BETWEEN {quantity} AND {quantity + 9}",
            r"lo_quantity < 25": f"lo_quantity < {random.randint(23, 27)}",
        }
        texts, pattern = list(new.values()), "|".join(f"({it})" for it in new)
        return re.sub(pattern, lambda found: texts[(found.lastindex or 1) - 1], ssb.QUERIES[name])
