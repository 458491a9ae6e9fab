"""A wide table of made-up web requests, heavy with texts, and the questions that people ask of such logs."""

import re
import tempfile
from pathlib import Path

import duckdb

_SQL = Path(__file__).with_name("web_logs")
_FILES = 8
QUERIES: dict[str, str] = dict(re.findall(r"-- (Q\d+)\n([^;]+);", (_SQL / "queries.sql").read_text()))
ALIKE = [
    ["%garden%", "%travel%", "%music%", "%kitchen%"],
    ["DE", "FR", "US", "JP"],
    ["Firefox", "Safari", "Edge", "Chrome"],
    ["2026-03-04", "2026-03-11", "2026-03-18", "2026-03-25"],
    ["/sport/%", "/books/%", "/tools/%", "/games/%"],
]


def generate(folder: Path, scale: float) -> dict[str, Path]:
    """Scale 1 is a million requests."""
    data = folder / f"web-logs-{scale:g}"
    if not data.exists():
        with tempfile.TemporaryDirectory(dir=folder) as scratch, duckdb.connect() as connection:
            draft, rows = Path(scratch, "data"), int(scale * 1_000_000)
            draft.mkdir()
            connection.execute((_SQL / "requests.sql").read_text())
            for file in range(_FILES):
                first, end = (rows * it // _FILES for it in (file, file + 1))
                requests = connection.sql(f"FROM requests({first}, {end}, {rows})")
                requests.write_parquet(str(draft / f"{file}.parquet"))
            draft.rename(data)
    return {"requests": data}
