"""Databases with the tables of `upkeep.site.SALES`."""

from datetime import UTC, datetime

from upkeep.site import ENDLESS, SALES

JANUARY, FEBRUARY, MARCH, APRIL = (
    int(datetime(2024, month, 1, tzinfo=UTC).timestamp()) * 1000 for month in range(1, 5)
)
MONTHS = [(JANUARY, FEBRUARY), (FEBRUARY, MARCH), (MARCH, APRIL)]


class Shop:
    """Its cube is unbuilt, and has the database's name, since Kylin's paths name no database."""

    def __init__(self, api, name):
        self.api, self.name = api, name
        self.cube, self.kylin_cube = f"cubes/{name}/{name}", f"/kylin/api/cubes/{name}"
        api.run(f"CREATE DATABASE {name}")
        self.run(
            *SALES[:-1],
            f"CREATE CUBE {name} FROM sales JOIN stores ON store = id DIMENSIONS (day, store, city)"
            " MEASURES (SUM(q) AS total, COUNT(DISTINCT buyer) AS buyers) PARTITION BY day"
            " CUBOIDS (BASE, (city))",
        )

    def run(self, *statements):
        return self.api.run(*statements, database=self.name)

    def build(self):
        self.run(f"BUILD CUBE {self.name}")
        return self

    def submit(self, cube=None, **request):
        return self.api.call("POST", f"cubes/{self.name}/{cube or self.name}/jobs", request, 202)

    def ranges(self, part="segments"):
        return [(it["range"]["start"], it["range"]["end"]) for it in self.api.get(self.cube)[part]]

    def block(self):
        """Gives the id of a job of the cube `slow`, which runs until it is stopped."""
        self.run(
            f"CREATE VIEW lookup AS {ENDLESS}",
            "CREATE CUBE slow FROM sales JOIN lookup ON store = id DIMENSIONS (store)",
        )
        return self.api.await_job(self.submit("slow")["id"], "running")["id"]
