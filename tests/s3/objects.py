"""What these tests put into the store, and how they tell requests and objects apart."""

import re

import pyarrow as pa
import pyarrow.parquet

from harness.s3 import Fault, Request
from upkeep.site import Site, wait_until

SHORT_GRACE = "cleanup.grace=1s"
# Unlike a 503, it is not tried again, which would take seconds for each file.
OUTAGE = Fault.ERROR_403


def parquet(**columns: object) -> bytes:
    sink = pa.BufferOutputStream()
    pyarrow.parquet.write_table(pa.table(columns), sink)
    return sink.getvalue().to_pybytes()


def table(location: str, kind: str = "CSV", name: str = "t") -> str:
    return f"CREATE EXTERNAL TABLE {name} STORED AS {kind} LOCATION '{location}'"


def is_commit(request: Request) -> bool:
    return request.method == "PUT" and bool(re.search(r"/catalog/\d+\.json$", request.target))


def cuboids(paths) -> set[str]:
    return {str(path) for path in paths if "cuboid-" in str(path)}


def vacuum_until(site: Site, holds) -> None:
    wait_until(lambda: site.run("VACUUM") and holds())
