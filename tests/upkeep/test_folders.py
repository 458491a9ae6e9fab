"""External tables in key=value folders."""

import shutil
from datetime import date

import pytest

from upkeep.site import TOTAL

NULL = "__HIVE_DEFAULT_PARTITION__"


class Lake:
    def __init__(self, site, root, kind):
        self.site, self.root, self.kind = site, root, kind

    def write(self, folder, *numbers, name="part"):
        """A file with the one column q."""
        file = self.root / folder / f"{name}.{self.kind}"
        file.parent.mkdir(parents=True, exist_ok=True)
        if self.kind == "csv":
            file.write_text("".join(f"{line}\n" for line in ("q", *numbers)))
        else:
            before = set(self.site.warehouse.glob("tables/*/*"))
            rows = ", ".join(f"({number})" for number in numbers)
            self.site.run(
                "CREATE TABLE IF NOT EXISTS scratch (q BIGINT)", f"INSERT INTO scratch VALUES {rows}"
            )
            (written,) = set(self.site.warehouse.glob("tables/*/*")) - before
            shutil.copyfile(written, file)
        return file

    def creation(self, columns=""):
        return f"CREATE EXTERNAL TABLE sales {columns} STORED AS {self.kind} LOCATION '{self.root}'"


@pytest.fixture(params=["csv", "parquet"])
def lake(request, site, tmp_path):
    # Folders above the location make no columns.
    return Lake(site, tmp_path / "zone=raw" / "sales", request.param)


def test_folders_are_columns_of_the_type_that_fits(site, lake):
    lake.write("year=2024/day=2024-01-31/Code=007/city=K%C3%B6ln%2Fa%3Db", 1)
    lake.write("year=-1/day=2024-02-29/Code=12/city=100% a+b/more", 2)
    lake.write(f"year={NULL}/day={NULL}/Code={NULL}/city={NULL}", 4)
    lake.write("_temporary/year=soon", 8)
    site.run(lake.creation())
    columns = [row[:2] for row in site.run("DESCRIBE sales")[:5]]
    assert columns == [
        ("q", "bigint"),
        ("year", "bigint"),
        ("day", "date"),
        ("code", "string"),
        ("city", "string"),
    ]
    rows = [
        (1, 2024, date(2024, 1, 31), "007", "Köln/a=b"),
        (2, -1, date(2024, 2, 29), "12", "100% a+b"),
        (4, None, None, None, None),
    ]
    assert site.run("SELECT * FROM sales ORDER BY q") == rows
    for condition, total in [
        ("day IS NULL", 4),
        ("year <> 2024", 2),
        ("year = 2024 OR q = 4", 5),
        ("year = 0", None),
    ]:
        assert site.value(f"{TOTAL} WHERE {condition}") == total
    assert site.value("SELECT COUNT(day) FROM sales") == 2

    shown = site.value("SHOW CREATE TABLE sales")
    assert site.run("DROP TABLE sales", shown, "SELECT * FROM sales ORDER BY q") == rows
    assert site.value("SHOW CREATE TABLE sales") == shown


def test_a_declared_type_holds_and_a_bad_folder_is_named(site, lake):
    lake.write("month=01", 1)
    site.run(lake.creation("(q INT) PARTITIONED BY (month INT)"))
    assert site.run("SELECT * FROM sales") == [(1, 1)]
    for folder, cause in [
        ("month=May", "'May' is not a valid int"),
        ("loose", "is in no folder named month="),
    ]:
        file = lake.write(folder, 2)
        error = site.error("SELECT * FROM sales")
        assert str(file) in error and cause in error
        file.unlink()
    for statement in (
        "DELETE FROM sales",
        "TRUNCATE TABLE sales",
        "ALTER TABLE sales DROP PARTITION (month = 1)",
    ):
        assert "read-only" in site.error(statement)
    assert site.value(TOTAL) == 1


def test_a_cube_follows_the_files(site, lake):
    lake.write("day=2024-01-01", 1)
    february = lake.write("day=2024-02-01", 2)
    lake.write("day=2024-03-01", 4)
    lake.write(f"day={NULL}", 8)
    site.run(lake.creation(), "CREATE CUBE c FROM sales DIMENSIONS (day) MEASURES (SUM(q)) PARTITION BY day")
    site.run("BUILD CUBE c")
    assert site.routed(TOTAL) == ("cube", [(15,)])

    def stale_months():
        return site.column(
            "SELECT month(range_start) FROM system.segments WHERE status <> 'ready' ORDER BY 1"
        )

    lake.write("day=2024-01-01", 16, name="late")
    assert (site.routed(TOTAL), stale_months()) == (("hybrid", [(31,)]), [])
    # The new March has the same name and size.
    lake.write("day=2024-03-01", 0)
    assert (site.routed(TOTAL), stale_months()) == (("hybrid", [(27,)]), [3])
    february.unlink()
    assert (site.routed(TOTAL), stale_months()) == (("hybrid", [(25,)]), [2, 3])
    site.run("BUILD CUBE c")
    assert (site.routed(TOTAL), stale_months()) == (("cube", [(25,)]), [])

    # The files are the same, but their rows have another day.
    (lake.root / "day=2024-01-01").rename(lake.root / "day=2024-04-01")
    assert site.value(f"{TOTAL} WHERE day = '2024-04-01'") == 17
    assert site.value(f"{TOTAL} WHERE day = '2024-01-01'") is None
