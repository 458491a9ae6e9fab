"""The workloads that run on the source: their tables, their queries, and other literals for each run."""

import json
import re
import subprocess
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import duckdb

from bench import web_logs
from bench.literals import Literals
from harness import ssb, tpch

# Gives a query's text for a run, whose number it gets.
Query = Callable[[int], str]


@dataclass
class Workload:
    name: str
    # A Parquet file, or a folder of them, by the table's name.
    tables: dict[str, Path]
    queries: dict[str, Query]

    def open_in_duckdb(self, in_memory: bool = False) -> duckdb.DuckDBPyConnection:
        connection = duckdb.connect(config={"autoinstall_known_extensions": False})
        connection.execute("SET default_null_order = 'nulls_first_on_asc_last_on_desc'")
        connection.execute("SET parquet_metadata_cache = true")
        for table, place in self.tables.items():
            rows = connection.read_parquet(str(place / "*.parquet" if place.is_dir() else place))
            (rows.to_table if in_memory else rows.create_view)(table)
        return connection


def _varied(text: str, years: range, alike: list[list[str]]) -> Query:
    """In each run the years move together, within `years`, and each literal becomes another that is alike."""
    year = r"(?<![\d.])(199\d|200[0-3])(?![\d.])"
    used = [int(it) for it in re.findall(year, text)]
    shifts = [it for it in (1, -1, 2, -2) if all(own + it in years for own in used)]
    places = {f"'{it}'": (group, place) for group in alike for place, it in enumerate(group)}

    def for_run(run: int) -> str:
        def other(found: re.Match[str]) -> str:
            group, place = places.get(found[0], ([found[0][1:-1]], 0))
            return f"'{group[(place + run) % len(group)]}'"

        shift = [0, *shifts][run % (len(shifts) + 1)]
        shifted = re.sub(year, lambda found: str(int(found[0]) + shift), text)
        # TPC-DS also counts months since 1900.
        months = re.sub(
            r"(?i)(month_seq (?:BETWEEN|IN \() ?)[\d\s+,AND]+",
            lambda found: re.sub(r"\b1[12]\d\d\b", lambda it: str(int(it[0]) + run), found[0]),
            shifted,
        )
        return re.sub(r"'[^']*'", other, months)

    return for_run


def tpch_at(folder: Path, scale: float) -> Workload:
    data = tpch.generate(folder, scale)
    # Q8's nation is in its region, so the nations change only among those of one region.
    alike = [
        ["EUROPE", "ASIA"],
        ["FRANCE", "GERMANY", "ROMANIA", "RUSSIA"],
        ["BRAZIL", "CANADA", "PERU", "ARGENTINA"],
        ["SAUDI ARABIA", "EGYPT", "IRAN", "IRAQ"],
        ["BUILDING", "MACHINERY", "FURNITURE", "HOUSEHOLD"],
        [f"Brand#{it}" for it in (12, 23, 34, 45, 51)],
        ["%green%", "%blue%", "%ivory%", "%navy%"],
        ["%special%requests%", "%pending%packages%", "%unusual%accounts%", "%express%deposits%"],
        [str(it) for it in (13, 31, 23, 29, 30, 18, 17, 21, 25)],
        ["90", "75", "105", "60"],
    ]
    queries = {name: _varied(text, range(1993, 1998), alike) for name, text in tpch.QUERIES.items()}
    return Workload(f"TPC-H {scale:g}", {it: data / f"{it}.parquet" for it in tpch.TABLES}, queries)


def _with_whole_operands(query: str) -> str:
    """DuckDB divides decimals as floats, which ranks equal quotients apart unless both operands are whole."""
    operand = r"cast\(sum\(coalesce\([^()]*\)\) AS decimal\(15, ?4\)\)"
    return re.sub(operand, r"(\g<0> * 100)", query).strip().rstrip(";")


def tpcds_at(folder: Path, scale: float, query_file: Path) -> Workload:
    """`query_file` has a JSON object with `id` and `sql` on each line."""
    data = folder / f"tpcds-{scale:g}"
    if not data.exists():
        with tempfile.TemporaryDirectory(dir=folder) as scratch:
            draft = Path(scratch, "data")
            subprocess.run(["tpcgen-cli", "tpcds", "parquet", "-s", f"{scale:g}", "-o", draft], check=True)
            draft.rename(data)
    alike = [
        ["Books", "Women", "Men", "Electronics", "Music", "Sports", "Home", "Jewelry", "Shoes", "Children"],
        ["GA", "TX", "MS", "KY", "VA", "OH", "IL", "IA"],
        ["College", "Primary", "Secondary", "Advanced Degree", "2 yr Degree", "4 yr Degree"],
    ]
    lines = map(json.loads, query_file.read_text().splitlines())
    queries = {it["id"]: _varied(_with_whole_operands(it["sql"]), range(1998, 2003), alike) for it in lines}
    return Workload(f"TPC-DS {scale:g}", {it.stem: it for it in sorted(data.glob("*.parquet"))}, queries)


def ssb_at(data: Path, scale: float, literals: Literals) -> Workload:
    def query(name: str) -> Query:
        return lambda _: literals.fresh(name)

    return Workload(
        f"SSB {scale:g}", {it: data / it for it in ssb.TABLES}, {it: query(it) for it in ssb.QUERIES}
    )


def web_logs_at(folder: Path, scale: float) -> Workload:
    queries = {name: _varied(text, range(0), web_logs.ALIKE) for name, text in web_logs.QUERIES.items()}
    return Workload(f"Web logs {scale:g}", web_logs.generate(folder, scale), queries)
