"""A stream of clicks, and the answers that its events must give."""

from collections import Counter
from datetime import UTC, datetime, timedelta
from glob import glob
from typing import Any

from harness.kafka import Topic
from harness.server import Rows, quote
from upkeep.site import Site, wait_until

SECTIONS = ["news", "shop", "news", "sport", "shop"]
TOTAL = "SELECT COUNT(*), COUNT(DISTINCT click), COALESCE(SUM(amount), 0) FROM clicks"
BY_SECTION = (
    "SELECT section, COUNT(*), COUNT(DISTINCT click), SUM(amount) FROM clicks JOIN pages ON page = id"
    " GROUP BY section ORDER BY section"
)
COLUMNS = "(ts TIMESTAMP, click BIGINT, page INT, amount BIGINT)"
# Windows of this day have ended, so `grace` alone decides when they close.
DAY = (datetime.now(UTC) - timedelta(days=3)).replace(hour=0, minute=0, second=0, microsecond=0, tzinfo=None)


def listed(options: dict[str, object]) -> str:
    return "(" + ", ".join(f"{key} = {quote(value)}" for key, value in options.items()) + ")"


def records(site: Site, query: str) -> list[dict[str, Any]]:
    found = site.session.attempt(query)
    assert not found.error_number, found.error
    return [{str(it[0]): value for it, value in zip(found.columns, row, strict=True)} for row in found.rows]


def stored_files(site: Site) -> tuple[int, int]:
    """The numbers of data files and of the catalog's log entries."""
    # Unlike Path.glob, this bears folders that vanish meanwhile.
    data = sum(len(glob(f"{area}/*/*", root_dir=site.warehouse)) for area in ("tables", "cubes"))
    return data, len(glob("catalog/*.json", root_dir=site.warehouse))


class Clicks:
    """Each event has a number of its own, so that one counted twice cannot hide one that is lost."""

    def __init__(self, site: Site, topic: Topic) -> None:
        self.site, self.topic, self.made = site, topic, 0
        self._counts, self._sums = Counter[str](), Counter[str]()

    def create(self, **options: object) -> None:
        options = {"topic": self.topic.name, "timestamp": "ts", "commit_interval": "100ms", **options}
        self.site.run(f"CREATE STREAM clicks {COLUMNS} FROM KAFKA OPTIONS {listed(options)}")

    def create_cube(self, measures: str = "SUM(amount), COUNT(DISTINCT click)") -> None:
        pages = ", ".join(f"({page}, '{section}')" for page, section in enumerate(SECTIONS))
        self.site.run(
            "CREATE TABLE pages (id INT, section STRING)",
            f"INSERT INTO pages VALUES {pages}",
            "CREATE CUBE traffic FROM clicks JOIN pages ON page = id DIMENSIONS (section)"
            f" MEASURES ({measures}) PARTITION BY ts EVERY HOUR",
        )

    def alter(self, **options: object) -> None:
        self.site.run(f"ALTER STREAM clicks SET OPTIONS {listed(options)}")

    def events(self, count: int, hour: int = 0, counted: bool = True) -> list[bytes]:
        """New events in that hour of DAY."""
        numbers = range(self.made, self.made + count)
        self.made += count
        for page, section in enumerate(SECTIONS if counted else []):
            own = numbers[(page - numbers.start) % len(SECTIONS) :: len(SECTIONS)]
            self._counts[section] += len(own)
            self._sums[section] += sum(own)
        start = f"{DAY + timedelta(hours=hour):%Y-%m-%dT%H}".encode()
        layout = b'{"ts":"%b:%02d:00","click":%d,"page":%d,"amount":%d}'
        return [layout % (start, it % 60, it, it % len(SECTIONS), it) for it in numbers]

    def send(self, count: int, hour: int = 0, partition: int | None = None, counted: bool = True) -> None:
        self.topic.send(self.events(count, hour, counted), partition)

    @property
    def count(self) -> int:
        return self._counts.total()

    @property
    def total(self) -> Rows:
        return [(self.count, self.count, self._sums.total())]

    @property
    def by_section(self) -> Rows:
        return [(it, count, count, self._sums[it]) for it, count in sorted(self._counts.items()) if count]

    def check(self) -> None:
        assert self.site.run(TOTAL) == self.total

    def check_cube(self) -> str:
        """With routing and without. Gives the route."""
        route, rows = self.site.routed(BY_SECTION)
        assert rows == self.by_section, route
        assert self.run_with("cube.routing", "off", "auto", BY_SECTION) == self.by_section
        return route

    def stored(self, query: str = TOTAL) -> Rows:
        return self.run_with("stream.tail.enabled", "false", "true", query)

    def run_with(self, setting: str, value: str, usual: str, query: str) -> Rows:
        try:
            return self.site.run(f"SET {setting} = {value}", query)
        finally:
            self.site.run(f"SET {setting} = {usual}")

    def status(self) -> dict[str, Any]:
        (found,) = records(self.site, "SHOW STREAMS")
        return found

    def partitions(self, column: str) -> list[Any]:
        found = records(self.site, "SHOW PARTITIONS clicks")
        return [it[column] for it in sorted(found, key=lambda it: it["kafka_partition"])]

    def await_stored(self) -> None:
        wait_until(lambda: self.partitions("stored_offset") == self.topic.ends)

    def await_state(self, state: str) -> dict[str, Any]:
        wait_until(lambda: self.status()["state"] == state)
        return self.status()

    def windows(self) -> dict[int, list[str]]:
        """The states that SHOW SEGMENTS gives for each hour of DAY."""
        found: dict[int, list[str]] = {}
        for it in records(self.site, "SHOW SEGMENTS FROM traffic"):
            hour = (datetime.fromisoformat(str(it["range_start"])) - DAY) // timedelta(hours=1)
            found.setdefault(hour, []).append(it["status"])
        return {hour: sorted(states) for hour, states in found.items()}

    def await_window(self, hour: int, state: str) -> None:
        wait_until(lambda: state in self.windows().get(hour, []))

    def await_ready(self) -> None:
        self.await_stored()
        wait_until(lambda: {it for states in self.windows().values() for it in states} == {"READY"})
