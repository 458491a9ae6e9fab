"""The tables and cubes, and the threads that write, build and ask."""

import json
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from random import Random
from threading import Event, Semaphore, Thread

from chaos.client import Client
from chaos.failures import Failure
from chaos.ledger import Ledger
from chaos.questions import BY_BATCH, BY_CITY, CITIES, COLUMNS, MEASURES, Row, choose_question
from chaos.site import ADMINISTRATOR, TENANTS, Site
from chaos.storage import Storage
from chaos.tally import Key, Tally
from chaos.waiting import outlast
from harness.kafka import Mock


def _as_json(row: Row) -> bytes:
    return json.dumps(row._asdict(), default=str).encode()


def _create_cube(ledger: Ledger) -> str:
    return (
        f"CREATE CUBE IF NOT EXISTS {ledger.table}_cube"
        f" FROM {ledger.table} JOIN common.stores ON store = id"
        f" DIMENSIONS (batch, ts, store) MEASURES ({MEASURES}) PARTITION BY ts EVERY HOUR"
        " CUBOIDS (BASE, (store, ts), (store))"
    )


class Workload:
    """Each tenant has a table of their own. All share one more, a folder of files, and a stream."""

    def __init__(self, site: Site, storage: Storage, broker: Mock, tally: Tally, seed: int) -> None:
        self._site, self._storage, self._broker, self._tally, self._seed = site, storage, broker, tally, seed
        self._own = {user: Ledger(f"{user}.sales", seed) for user in TENANTS}
        self._orders, self._files, self._clicks = (
            Ledger(f"common.{name}", seed) for name in ("orders", "files", "clicks")
        )
        self._topic, self._ended, self._threads = broker.create("clicks", 3), Event(), list[Thread]()
        # More builders would only queue, and keep the writers from writing.
        self._builders = Semaphore(2)

    def client(self, user: str, purpose: str, **settings: str) -> Client:
        return Client(self._site, self._tally, user, f"{self._seed} {user} {purpose}", **settings)

    def create(self) -> None:
        self._add_file(Random(self._seed))
        managed = f"({COLUMNS}) PARTITIONED BY (store)"
        stores = ", ".join(f"({store}, '{city}')" for store, city in enumerate(CITIES))
        scripts = {
            ADMINISTRATOR: [
                "CREATE DATABASE IF NOT EXISTS common",
                "GRANT SELECT, INSERT, BUILD ON DATABASE common TO PUBLIC",
                f"CREATE TABLE IF NOT EXISTS common.stores (id INT, city STRING) AS VALUES {stores}",
                f"CREATE TABLE IF NOT EXISTS common.orders {managed}",
                f"CREATE EXTERNAL TABLE IF NOT EXISTS common.files ({COLUMNS})"
                f" STORED AS JSON LOCATION '{self._storage.lake}'",
                f"CREATE STREAM IF NOT EXISTS common.clicks ({COLUMNS}) FROM KAFKA"
                f" OPTIONS (brokers = '{self._broker.address}', topic = 'clicks',"
                " timestamp = 'ts', grace = '2s', commit_interval = '1s')",
                *map(_create_cube, (self._orders, self._files, self._clicks)),
            ]
        }
        for user, own in self._own.items():
            scripts[user] = [
                f"CREATE DATABASE IF NOT EXISTS {user}",
                f"CREATE TABLE IF NOT EXISTS {own.table} {managed}",
                _create_cube(own),
            ]
        for user, script in scripts.items():
            client = self.client(user, "creating")
            for statement in script:
                client.insist(statement)
            client.close()

    def start(self, is_wanted: Callable[[Key], bool]) -> None:
        """Files and events do not wait for the deployment, so they would bury a slow one in overtime."""
        for user in TENANTS:
            self._repeat_as(user, self._ask, 0.3)
            self._repeat_as(user, self._write, 0.6)
            self._repeat_as(user, self._transact, 3)
            self._repeat_as(user, Client.stop_a_join, 12)
            self._repeat_as(user, self._build, 5)
        self._repeat_as(ADMINISTRATOR, self._vacuum, 5)

        def feed(line: str, step: Callable[[Random], None], pause: float) -> None:
            random = Random(f"{self._seed} {line}")
            self._repeat(lambda: step(random) if is_wanted(("Writes", line)) else None, random, pause)

        self._threads.append(self._tally.spawn(partial(feed, "files", self._add_file, 4)))
        self._threads.append(self._tally.spawn(partial(feed, "events", self._send_events, 2)))

    def end(self) -> None:
        self._ended.set()
        for thread in self._threads:
            thread.join()

    def _repeat(self, step: Callable[[], None], random: Random, pause: float) -> None:
        while not self._ended.wait(random.uniform(0, 2 * pause)):
            with suppress(Failure):
                step()

    def _repeat_as(self, user: str, step: Callable[[Client], None], pause: float) -> None:
        def work() -> None:
            client = self.client(user, step.__name__)
            self._repeat(partial(step, client), client.random, pause)
            client.close()

        self._threads.append(self._tally.spawn(work))

    def _ask(self, client: Client, ledger: Ledger | None = None) -> None:
        if ledger is None:
            ledger = client.random.choice([self._own[client.user], self._orders, self._files, self._clicks])
        client.ask(ledger, choose_question(client.random, len(ledger)))

    def _write(self, client: Client) -> None:
        own = self._own[client.user]
        client.insert(client.random.choice([own, self._orders]))
        if client.random.random() < 0.15:
            # Nobody else writes to it, so the cube alone can answer.
            self._run_jobs(client, own, "BUILD", "MERGE")

    def _transact(self, client: Client) -> None:
        client.transact(self._own[client.user], self._orders)

    def _build(self, client: Client) -> None:
        ledger = client.random.choice([self._own[client.user], self._orders, self._files])
        kinds = client.random.choice([["BUILD"], ["BUILD"], ["BUILD", "MERGE"], ["REFRESH"]])
        self._run_jobs(client, ledger, *kinds)

    def _run_jobs(self, client: Client, ledger: Ledger, *kinds: str) -> None:
        if self._builders.acquire(blocking=False):
            try:
                for kind in kinds:
                    client.run(f"{kind} CUBE {ledger.table}_cube")
                    self._tally.count("Upkeep", f"{kind} CUBE")
                    self._ask(client, ledger)
                    if self._ended.is_set():
                        break
            finally:
                self._builders.release()

    def _vacuum(self, client: Client) -> None:
        client.run("VACUUM")
        self._tally.count("Upkeep", "VACUUM")
        client.run(f"OPTIMIZE TABLE {client.random.choice([*self._own.values(), self._orders]).table}")
        self._tally.count("Upkeep", "OPTIMIZE TABLE")

    def _add_file(self, random: Random) -> None:
        batch, rows = self._files.begin(random.randint(2, 6))
        self._storage.add_to_lake(f"{batch}.json", b"\n".join(map(_as_json, rows)))
        self._files.acknowledge(batch)
        self._tally.count("Writes", "files")

    def _send_events(self, random: Random) -> None:
        # Kafka takes each event by itself, so each is a write.
        events = dict(self._clicks.begin(1) for _ in range(random.randint(1, 7)))
        self._topic.send(_as_json(row) for (row,) in events.values())
        for batch in events:
            self._clicks.acknowledge(batch)
        self._tally.count("Writes", "events", len(events))

    def build_all(self) -> None:
        """Without faults the stream must catch up, and every cube must build."""
        client = self.client(ADMINISTRATOR, "building")
        for ledger in (*self._own.values(), self._orders, self._files):
            client.insist(f"BUILD CUBE {ledger.table}_cube")
        stored = "SELECT stored_rows FROM system.streams"
        if lag := outlast(lambda: max(0, len(self._clicks) - int(client.insist(stored)[0][0]))):
            self._tally.find(f"the stream does not catch up: {lag} events are not stored")
        windows = "SHOW SEGMENTS FROM common.clicks_cube"
        if unbuilt := outlast(lambda: [row for row in client.insist(windows) if "READY" not in row]):
            self._tally.find(f"the stream's windows are not built: {unbuilt[:3]}")
        self._tally.note("all cubes are built")
        client.close()

    def ask_for_all(self) -> None:
        """Every write, from the cubes alone and from the tables' files alone."""
        for routing in ("require", "off"):
            settings = {
                "cube.routing": routing,
                "query.cache.enabled": "false",
                "stream.tail.enabled": "false",
            }
            client = self.client(ADMINISTRATOR, routing, **settings)
            for ledger in (*self._own.values(), self._orders, self._files, self._clicks):
                for question in (BY_BATCH, BY_CITY):
                    client.ask(ledger, question, insist=True)
            client.close()
        for batches in self._tally.commits:
            found = {ledger.table: batch in ledger.certain() for ledger, batch in batches.items()}
            if len(set(found.values())) > 1:
                self._tally.find(f"a part of the transaction with writes {[*batches.values()]}: {found}")
