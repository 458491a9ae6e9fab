import re

import pytest
from playwright.sync_api import expect

from console.browser import button, rows
from harness.kafka import Mock

BY_CITY = "SELECT city, SUM(price) FROM sales JOIN stores ON store = id GROUP BY city ORDER BY city"


def create_shop(gateway, database, *more):
    gateway.run(
        f"CREATE DATABASE {database}",
        f"USE {database}",
        "CREATE TABLE stores AS SELECT * FROM (VALUES (1, 'Köln'), (2, 'Oslo')) t (id, city)",
        "CREATE TABLE sales (store BIGINT, price INT) PARTITIONED BY (day DATE)",
        "INSERT INTO sales VALUES (1, 1, '2024-01-05'), (1, 2, '2024-02-05'), (2, 4, '2024-03-05')",
        *more,
    )


def test_from_the_form_to_a_query_that_the_cube_answers(gateway, console):
    create_shop(gateway, "shop")
    page = console.page
    console.visit("Cubes", "New cube")
    page.get_by_label("Cube name").fill("totals")
    console.choose({"Database": "shop", "Fact table": "sales", "Partition by": "day"})
    button(page, "Add a lookup").click()
    console.choose({"Lookup table": "stores", "Foreign key": "store", "Lookup key": "id"})
    page.get_by_label("city").check()
    button(page, "Add a measure").click()
    console.choose({"Of column": "price"})
    button(page, "Create cube").click()
    expect(console.status).to_have_text("unbuilt")
    expect(console.region("Joins")).to_contain_text("sales.store = stores.id")

    console.confirm(page, "Build")
    expect(console.status).to_have_text("finished")
    expect(page.get_by_role("progressbar")).to_have_js_property("value", 1)
    expect(page.get_by_role("log")).to_contain_text("committed 3 segments")

    console.visit("Editor")
    console.run(f"USE shop; {BY_CITY}")
    console.expect_cells("Köln", "3", "Oslo", "4")
    expect(console.badge).to_have_text("cube shop.totals (city)")
    console.run("SELECT MAX(price) FROM sales")
    expect(console.badge).to_have_text(re.compile("source .*price"))
    console.badge.click()
    expect(console.dialog).to_contain_text("CREATE CUBE")
    page.keyboard.press("Escape")

    console.visit("History")
    page.get_by_role("searchbox").fill("(price) FROM sales")
    expect(console.figure("Cube hit rate")).to_have_text("50%")
    console.visit("Cubes", "shop.totals")
    expect(console.region("Cuboids")).to_contain_text("1 hit")
    console.confirm(page, "Drop")
    expect(console.region("Recommendations")).to_be_visible()
    assert gateway.run("SHOW CUBES IN shop")[0].rows == []


def test_the_timeline_shows_holes_and_stale_ranges_and_mends_them(gateway, console):
    create_shop(
        gateway,
        "growing",
        "CREATE CUBE monthly FROM sales DIMENSIONS (store) MEASURES (SUM(price)) PARTITION BY day",
        "BUILD CUBE monthly FROM '2024-01-01' TO '2024-03-01'",
        "INSERT OVERWRITE TABLE sales PARTITION (day = '2024-02-05') SELECT 1, 8",
    )
    built, stale, holes = (
        console.page.get_by_role("group", name=lane).get_by_role("button")
        for lane in ("Built", "Stale", "Holes")
    )

    def await_job():
        expect(console.status).to_have_text("finished")
        console.page.get_by_role("link", name="growing.monthly").click()

    console.visit("Cubes", "growing.monthly")
    expect(built).to_have_attribute("title", "2024-01-01 to 2024-02-01: ready, 1 row")
    expect(stale).to_have_attribute("title", "2024-02-01 to 2024-03-01: stale, 1 row")
    expect(holes).to_have_attribute("title", "2024-03-01 to 2024-04-01: unbuilt, 1 row")

    holes.click()
    expect(console.dialog.get_by_label("From")).to_have_value("2024-03-01")
    button(console.dialog, "Build").click()
    await_job()
    expect(built).to_have_count(2)
    expect(stale).to_have_count(1)

    for action in ("Refresh", "Merge"):
        console.confirm(console.page, action)
        await_job()
    expect(built).to_have_attribute("title", "2024-01-01 to 2024-04-01: ready, 3 rows")
    expect(stale.or_(holes)).to_have_count(0)


def test_a_recommendation_is_applied_in_one_click(gateway, console):
    create_shop(gateway, "advised", BY_CITY)
    console.visit("Cubes")
    button(console.page.get_by_role("article").filter(has_text="advised."), "Create and build").click()
    expect(console.status).to_have_text("finished")
    console.visit("Editor")
    console.run(f"USE advised; SET query.cache.enabled = false; {BY_CITY}")
    expect(console.badge).to_contain_text("cube advised.")


@pytest.fixture
def endless_job(gateway):
    gateway.run(
        "CREATE DATABASE slow",
        "USE slow",
        "CREATE TABLE facts AS SELECT 1 AS n",
        "CREATE VIEW endless AS SELECT MAX(value % 7) AS m FROM generate_series(1, 9000000000000000000)",
        "CREATE CUBE never FROM facts JOIN endless ON n = m DIMENSIONS (n)",
        "BUILD CUBE never ASYNC",
    )
    yield
    # Other builds would wait behind it.
    gateway.run("DROP CUBE slow.never")


def test_a_job_is_watched_paused_resumed_and_canceled(endless_job, console):
    console.visit("Jobs")
    job = rows(console.page, "slow.never")
    expect(job).to_contain_text("running")
    button(job, "Pause").click()
    button(job, "Resume").click()
    job.get_by_role("link").first.click()
    expect(console.status).to_have_text("running")
    expect(console.page.get_by_role("log")).to_contain_text("build the rows")
    console.confirm(console.page, "Cancel job")
    expect(console.status).to_have_text("canceled")


def test_thousands_of_cuboids_are_drawn_in_part_and_listed_whole(gateway, console):
    names = [f"d{number}" for number in range(12)]
    listed = ", ".join(names)
    gateway.run(
        "CREATE DATABASE wide",
        f"CREATE TABLE wide.facts ({', '.join(f'{name} INT' for name in names)})",
        f"CREATE CUBE wide.many FROM wide.facts DIMENSIONS ({listed}) AGGREGATION GROUP (INCLUDE ({listed}))",
    )
    console.visit("Cubes", "wide.many")
    cuboids = console.region("Cuboids")
    expect(cuboids.locator(".cuboid")).to_have_count(32)
    expect(cuboids.locator(".cuboid").first).to_contain_text("all 12 dimensions")
    button(cuboids, "List").click()
    expect(cuboids).to_contain_text("1–100 of 4,096")
    console.confirm(console.page, "Drop")


def test_a_stream_shows_the_state_of_each_window(gateway, console):
    with Mock() as broker:
        topic = broker.create("clicks", 1)
        topic.send([{"ts": "2024-01-01 10:00:00"}])
        options = f"brokers = '{broker.address}', topic = 'clicks', timestamp = 'ts'"
        gateway.run(
            "CREATE DATABASE live",
            f"CREATE STREAM live.clicks (ts TIMESTAMP, n INT) FROM KAFKA OPTIONS ({options},"
            " grace = '0', commit_interval = '100ms')",
            "CREATE CUBE live.hourly FROM live.clicks DIMENSIONS (n) MEASURES (SUM(n))"
            " PARTITION BY ts EVERY HOUR",
        )
        console.visit("Cubes", "live.hourly")
        first, second = (rows(console.region("Segments"), year) for year in ("2024-01-01", "2025-01-01"))
        expect(first).to_contain_text("READY")
        gateway.run("ALTER STREAM live.clicks SET OPTIONS (grace = '1h')")
        topic.send([{"ts": "2025-01-01 10:00:00"}])
        expect(second).to_contain_text("ACTIVE")
        expect(second.get_by_role("button")).to_have_count(0)
        console.visit("Cubes")
        gateway.run("DROP DATABASE live CASCADE")
