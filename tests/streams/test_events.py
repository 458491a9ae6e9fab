"""What a query sees of a topic, and what is stored."""

import json
import shutil
from datetime import UTC, datetime, timedelta

import pytest

from harness.kafka import Topic
from harness.kafka_front import Front
from rest.api import Api
from rest.scrape import Scrape
from streams.clicks import BY_SECTION, COLUMNS, DAY, TOTAL, Clicks, records, stored_files
from upkeep.site import wait_until

PAUSE, RESUME = "ALTER STREAM clicks PAUSE", "ALTER STREAM clicks RESUME"


def metric(site, name):
    return Scrape(Api(site.gateway, "tester")).labelled(f"stream_{name}")


def await_metric(site, name, value):
    wait_until(lambda: [it for _, it in metric(site, name)] == [value])


def test_a_query_sees_the_tail_beyond_what_is_stored(site, clicks):
    clicks.check()
    clicks.send(10)
    clicks.await_stored()
    stored = clicks.total
    site.run(PAUSE)
    clicks.send(7, partition=1)
    clicks.check()
    assert clicks.stored() == stored
    assert site.value("SELECT COUNT(*) FROM clicks a JOIN clicks b ON a.click = b.click") == 17
    assert site.run("SELECT * FROM clicks WHERE click = 16") == [(DAY + timedelta(minutes=16), 16, 1, 16)]
    assert [clicks.partitions(it) for it in ("stored_offset", "end_offset", "lag")] == [
        [5, 5],
        [5, 12],
        [0, 7],
    ]
    status = {
        **{"database_name": "web", "stream_name": "clicks", "topic": "clicks", "state": "paused"},
        **{"stored_rows": 10, "lag": 7, "rejected_events": 0, "lost_offsets": 0, "error": None},
    }
    for query in ("SHOW STREAMS IN web", "SELECT * FROM system.streams"):
        assert records(site, query) == [status]
    await_metric(site, "lag", 7)
    site.run(RESUME)
    clicks.await_stored()
    assert (clicks.stored(), clicks.status()["state"]) == (clicks.total, "running")
    await_metric(site, "lag", 0)


def test_a_cached_result_never_hides_a_new_event(site, clicks):
    site.run(PAUSE)
    for _ in range(3):
        clicks.send(3)
        for _ in range(2):
            assert clicks.run_with("query.cache.enabled", "true", "false", TOTAL) == clicks.total


def test_each_compression_is_read(site, clicks, broker):
    for codec in ("none", "gzip", "snappy", "lz4", "zstd"):
        Topic(broker.address, "clicks", 2, **{"compression.type": codec}).send(clicks.events(200))
    clicks.check()


def test_a_late_event_counts_at_once_and_gets_a_segment_of_its_own(site, clicks):
    clicks.create_cube()
    clicks.send(50, 0)
    clicks.send(50, 1)
    clicks.await_stored()
    site.run("BUILD CUBE traffic")
    assert clicks.windows() == {0: ["ACTIVE"], 1: ["ACTIVE"]}
    clicks.alter(grace="1s")
    clicks.await_ready()
    assert clicks.check_cube() == "cube"

    clicks.alter(grace="1h")
    site.run(PAUSE)
    clicks.send(5, 0)
    assert clicks.check_cube() == "hybrid"
    site.run(RESUME)
    clicks.await_stored()
    assert (clicks.windows(), clicks.check_cube()) == ({0: ["ACTIVE", "READY"], 1: ["READY"]}, "hybrid")
    clicks.alter(grace="1s")
    clicks.await_ready()
    assert (clicks.windows(), clicks.check_cube()) == ({0: ["READY", "READY"], 1: ["READY"]}, "cube")
    second = f"SELECT COUNT(*) FROM clicks WHERE ts >= TIMESTAMP '{DAY + timedelta(hours=1)}'"
    assert site.value(second) == 50


def test_a_changed_lookup_changes_the_answer_for_built_windows(site, clicks):
    clicks.create_cube()
    clicks.alter(grace="1s")
    clicks.send(50)
    clicks.await_ready()
    site.run("INSERT OVERWRITE pages SELECT id, 'all' FROM pages")
    expected = [("all", *clicks.total[0])]
    assert site.run(BY_SECTION) == expected
    site.run("BUILD CUBE traffic")
    assert site.routed(BY_SECTION) == ("cube", expected)


def test_a_stream_can_be_a_lookup(site, clicks):
    clicks.send(5)
    clicks.await_stored()
    site.run(
        "CREATE TABLE buys AS SELECT value AS cause FROM generate_series(0, 9)",
        "CREATE CUBE causes FROM buys JOIN clicks ON cause = click DIMENSIONS (page)",
        "BUILD CUBE causes",
        PAUSE,
    )
    query = "SELECT COUNT(*) FROM buys JOIN clicks ON cause = click"
    assert site.value(query) == 5
    clicks.send(3)
    assert (site.value(query), clicks.stored(query)) == (8, [(5,)])
    site.run("BUILD CUBE causes")
    assert (site.value(query), clicks.stored(query)) == (8, [(5,)])


def test_a_stream_and_its_rejected_events_can_gain_columns(site, clicks):
    clicks.send(2)
    clicks.await_stored()
    site.run(
        "ALTER TABLE clicks ADD COLUMNS (note STRING)", "ALTER TABLE clicks_rejected ADD COLUMNS (n INT)"
    )
    clicks.topic.send([{"ts": str(DAY), "note": "new"}, b"junk"])
    notes, expected = "SELECT note FROM clicks ORDER BY note", [(None,), (None,), ("new",)]
    assert site.run(notes) == expected
    clicks.await_stored()
    assert clicks.stored(notes) == expected
    assert site.run("SELECT event, n FROM clicks_rejected") == [("junk", None)]


def test_events_that_cannot_be_read_are_kept_aside(site, clicks, broker):
    good = {"ts": str(DAY), "click": -1, "page": 0, "amount": 0}
    unfit = [good | {"page": "home"}, good | {"page": 2**40}, good | {"ts": "noon"}, good | {"ts": None}, {}]
    unfit += [good | {"ts": it} for it in ("0000-01-01T00:00:00+05:00", "9999-12-31 23:59:59")]
    bad = [b"{", b"[1]", b"17", b"caf\xe9", *(json.dumps(it).encode() for it in unfit)]
    site.run(PAUSE)
    clicks.send(2, partition=1)
    clicks.topic.send(bad, partition=1)
    clicks.send(2, partition=1)
    clicks.check()
    site.run(RESUME)
    clicks.await_stored()
    clicks.check()
    rejected = records(site, "SELECT * FROM clicks_rejected ORDER BY kafka_offset")
    assert list(rejected[0]) == ["kafka_partition", "kafka_offset", "reason", "event", "day"]
    assert [(it["kafka_partition"], it["kafka_offset"], it["event"]) for it in rejected] == [
        (1, offset, event.decode(errors="backslashreplace")) for offset, event in enumerate(bad, 2)
    ]
    assert all(it["reason"] for it in rejected) and "page" in rejected[4]["reason"]
    assert clicks.status()["rejected_events"] == len(bad)
    await_metric(site, "rejected_events", len(bad))
    site.run("DROP STREAM clicks")
    assert (site.run("SHOW STREAMS"), site.value("SELECT COUNT(*) FROM clicks_rejected")) == ([], len(bad))
    clicks.create(brokers=broker.address)
    wait_until(lambda: site.value("SELECT COUNT(*) FROM clicks_rejected") == 2 * len(bad))


def test_a_window_in_the_future_closes_too(site, clicks):
    clicks.create_cube()
    assert "as_built" in site.error("ALTER CUBE traffic SET OPTIONS (freshness = 'as_built')")
    clicks.alter(grace="0")
    clicks.send(5, hour=24 * 365)
    clicks.await_ready()
    assert clicks.check_cube() == "cube"


def test_an_event_is_one_object_however_it_is_laid_out(site, clicks):
    (event,) = clicks.events(1)
    pretty = json.dumps(json.loads(event) | {"other": [1]}, indent=2).encode()
    two = b"\n".join(clicks.events(2, counted=False))
    clicks.topic.send([pretty, two, b"", None], partition=0)
    clicks.await_stored()
    clicks.check()
    assert site.column("SELECT kafka_offset FROM clicks_rejected ORDER BY 1") == [1, 2, 3]


def test_events_that_kafka_has_deleted_are_reported(site, clicks, broker):
    clicks.send(10, partition=0)
    clicks.await_stored()
    site.run(PAUSE)
    clicks.send(30, partition=0, counted=False)
    clicks.send(5, partition=0)
    broker.delete_before(clicks.topic, 0, 40)
    clicks.check()
    ((_, _, warning),) = site.run("SHOW WARNINGS")
    assert "clicks" in warning
    site.run(RESUME)
    clicks.await_stored()
    clicks.check()
    assert site.run("SELECT kafka_partition, kafka_offset FROM clicks_rejected") == [(0, 10)]
    assert (clicks.status()["lost_offsets"], clicks.status()["state"]) == (30, "running")
    await_metric(site, "lost_offsets", 30)


def test_only_committed_transactions_count_and_an_open_one_holds_back_the_rest(site, broker):
    clicks = Clicks(site, broker.create("clicks", 1))
    with Front(broker) as front:
        clicks.create(brokers=front.address)
        for statement in (PAUSE, RESUME):
            site.run(statement)
            clicks.send(3)
            before = clicks.total
            with front.transaction(clicks.topic, clicks.events(4), commit=True):
                clicks.send(2)
                assert site.run(TOTAL) == before
            clicks.check()
            # The topic then ends with offsets that have no event.
            with front.transaction(clicks.topic, clicks.events(5, counted=False), commit=False):
                clicks.check()
            clicks.check()
        clicks.await_stored()
        assert clicks.stored() == clicks.total
        assert [clicks.status()[it] for it in ("lag", "rejected_events", "lost_offsets")] == [0, 0, 0]


@pytest.mark.parametrize("place", ["EARLIEST", "LATEST"])
def test_a_topic_made_anew_stops_the_stream_until_it_is_restarted(site, clicks, broker, place):
    clicks.send(20)
    clicks.await_stored()
    broker.delete(clicks.topic)
    clicks.topic = broker.create("clicks")
    clicks.send(4, counted=place == "EARLIEST")
    assert "RESTART FROM" in site.error(TOTAL)
    wait_until(lambda: "RESTART FROM" in (clicks.status()["error"] or ""))
    assert clicks.status()["state"] == "failing"
    site.run(f"ALTER STREAM clicks RESTART FROM {place}")
    clicks.send(2)
    clicks.check()
    clicks.await_stored()
    assert clicks.stored() == clicks.total
    clicks.await_state("running")


def test_a_topic_made_anew_is_noticed_even_if_it_is_longer_than_the_old_one(site, clicks, broker):
    clicks.send(20)
    clicks.await_stored()
    site.run(PAUSE)
    broker.delete(clicks.topic)
    clicks.topic = broker.create("clicks")
    clicks.send(30)
    assert "RESTART FROM" in site.error(TOTAL)
    site.run("ALTER STREAM clicks RESUME")
    wait_until(lambda: "has another event" in (clicks.status()["error"] or ""))
    site.run("ALTER STREAM clicks RESTART FROM EARLIEST")
    clicks.await_stored()
    assert clicks.stored() == clicks.total


def test_a_restart_forgets_the_tail_of_the_old_topic(site, clicks, broker):
    site.run(PAUSE)
    clicks.send(6, counted=False)
    assert site.run("SELECT COUNT(*) FROM clicks") == [(6,)]
    broker.delete(clicks.topic)
    clicks.topic = broker.create("clicks")
    clicks.send(4)
    site.run("ALTER STREAM clicks RESTART FROM EARLIEST")
    clicks.check()


def test_a_stream_can_start_at_the_end_and_read_numbers_as_times(site, broker):
    clicks = Clicks(site, broker.create("clicks"))
    clicks.send(10, counted=False)
    clicks.create(brokers=broker.address, start="latest", timestamp_format="epoch_millis", window="DAY")
    clicks.topic.send([{"ts": 1_700_000_000_123}] * 2)
    expected = [(datetime(2023, 11, 14, 22, 13, 20, 123_000),)] * 2
    assert site.run("SELECT ts FROM clicks") == expected
    clicks.await_stored()
    assert (clicks.stored("SELECT ts FROM clicks"), clicks.status()["rejected_events"]) == (expected, 0)


def test_retention_drops_old_windows_with_their_segments(site, clicks):
    clicks.create_cube()
    clicks.alter(grace="1s")
    recent = (datetime.now(UTC).replace(tzinfo=None) - DAY) // timedelta(hours=1) - 2
    clicks.send(30, 0, counted=False)
    clicks.send(20, recent)
    clicks.await_ready()
    assert site.value("SELECT COUNT(*) FROM clicks") == 50
    clicks.alter(retention="1 DAY")
    wait_until(lambda: clicks.windows() == {recent: ["READY"]})
    assert (clicks.check_cube(), clicks.status()["stored_rows"]) == ("cube", 20)


def test_only_kafka_writes_to_a_stream(site, clicks):
    clicks.send(5)
    clicks.await_stored()
    row = f"VALUES (TIMESTAMP '{DAY}', 1, 1, 1)"
    for statement in (
        f"INSERT INTO clicks {row}",
        f"INSERT OVERWRITE clicks {row}",
        "DELETE FROM clicks WHERE page = 1",
        "TRUNCATE TABLE clicks",
    ):
        assert "stream" in site.error(statement), statement
    clicks.check()


def test_a_stream_with_a_cube_is_dropped_only_with_cascade(site, clicks):
    clicks.create_cube()
    assert "traffic" in site.error("DROP STREAM clicks")
    assert "pages" in site.error("DROP STREAM pages")
    site.run("DROP STREAM clicks CASCADE", "DROP STREAM IF EXISTS clicks")
    assert site.run("SHOW STREAMS") == site.run("SHOW CUBES") == []


def test_wrong_options_are_refused_by_name(site, clicks, broker):
    for key, value in {"topic": "b", "timestamp": "ts2", "start": "latest", "window": "DAY"}.items():
        assert key in site.error(f"ALTER STREAM clicks SET OPTIONS ({key} = '{value}')")
    wrong = {"grace": "soon", "receivers": "0", "retention": "7 WEEKS", "tls": "maybe", "colour": "red"}
    for key, value in wrong.items():
        assert key in site.error(f"ALTER STREAM clicks SET OPTIONS ({key} = '{value}')")
    create = f"CREATE STREAM other {COLUMNS} FROM KAFKA OPTIONS (brokers = '{broker.address}', "
    for options, named in {
        "timestamp = 'ts'": "topic",
        "topic = 'clicks'": "timestamp",
        "topic = 'clicks', timestamp = 'page'": "TIMESTAMP",
        "topic = 'clicks', timestamp = 'ts', format = 'avro'": "avro",
        "topic = 'clicks', timestamp = 'ts', window = 'MONTH'": "window",
    }.items():
        assert named in site.error(f"{create}{options})")
    assert clicks.status()["stream_name"] == "clicks"


def test_a_restored_backup_goes_on_from_its_own_offsets(start, broker, tmp_path):
    site = start()
    clicks = Clicks(site, broker.create("clicks"))
    clicks.create(brokers=broker.address, grace="1s")
    clicks.create_cube()
    clicks.send(100, 0)
    clicks.await_ready()
    clicks.alter(grace="1h")
    clicks.send(100, 1)
    clicks.await_stored()
    site.run(f"BACKUP TO '{tmp_path}/backup'")
    then = clicks.total
    clicks.send(100, 2)
    clicks.await_stored()
    site.stop()
    shutil.rmtree(site.warehouse)

    restored = f"warehouse={tmp_path}/backup"
    clicks.site = start(restored, "job.engine.enabled=false", home="second")
    assert (clicks.stored(), clicks.windows()) == (then, {0: ["READY"], 1: ["ACTIVE"]})
    assert clicks.check_cube() == "hybrid"
    clicks.site.stop()
    clicks.site = start(restored, home="third")
    clicks.alter(grace="1s")
    clicks.await_ready()
    assert clicks.check_cube() == "cube"


def test_files_and_log_entries_stay_few_over_a_day(start, broker):
    site = start("cleanup.interval=1s", "cleanup.grace=1s")
    clicks = Clicks(site, broker.create("clicks"))
    clicks.create(brokers=broker.address, grace="1s", commit_interval="10ms")
    clicks.create_cube()
    hours, commits = 24, 5
    for hour in range(hours):
        for _ in range(commits):
            clicks.send(10, hour)
            clicks.await_stored()
    clicks.await_ready()
    # A segment has its events, a manifest and a cuboid. The log has a checkpoint every 100 commits.
    most_files = 3 * len(site.run("SHOW SEGMENTS FROM traffic")) + 5
    wait_until(lambda: (found := stored_files(site))[0] <= most_files and found[1] <= 110)
    assert sorted(clicks.windows()) == list(range(hours))
    assert clicks.check_cube() == "cube"
