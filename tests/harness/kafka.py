"""A Kafka broker on loopback, and the real client."""

import ctypes
import json
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Self

import confluent_kafka
from confluent_kafka import KafkaError, Message, Producer

# Seconds. It only keeps a fault from hanging a test.
PATIENCE = 120

Event = dict[str, object] | bytes | None


class Topic:
    """Writes to a topic, and knows where its partitions end."""

    def __init__(self, address: str, name: str, partitions: int, **settings: str) -> None:
        self.name, self.partitions = name, partitions
        self.ends, self._failures = [0] * partitions, list[KafkaError]()
        # Idempotence keeps the client's own retries from making duplicates.
        defaults = {"enable.idempotence": "true", "compression.type": "lz4", "log_level": "0"}
        self.producer = Producer({"bootstrap.servers": address, **defaults, **settings})
        # Otherwise the first event waits for the client's next look at its topics, a second later.
        self.producer.list_topics(name, PATIENCE)

    def send(self, events: Iterable[Event], partition: int | None = None) -> None:
        """Deals the events out to the partitions unless one is named, and waits until the broker has them."""
        for number, event in enumerate(events):
            value = json.dumps(event).encode() if isinstance(event, dict) else event
            target = number % self.partitions if partition is None else partition
            while True:
                try:
                    self.producer.produce(self.name, value, partition=target, on_delivery=self._delivered)
                    break
                except BufferError:
                    self.producer.poll(0.05)
        if self.producer.flush(PATIENCE) or self._failures:
            raise RuntimeError(f"events were not delivered: {self._failures[:1]}")

    def _delivered(self, error: KafkaError | None, message: Message) -> None:
        if error:
            self._failures.append(error)
        else:
            self.ends[message.partition() or 0] = (message.offset() or 0) + 1


def _librdkafka() -> ctypes.CDLL:
    (file,) = Path(confluent_kafka.__file__).parent.with_name("confluent_kafka.libs").glob("librdkafka*")
    library = ctypes.CDLL(str(file))
    for maker in ("conf_new", "new", "mock_cluster_new"):
        getattr(library, f"rd_kafka_{maker}").restype = ctypes.c_void_p
    library.rd_kafka_mock_cluster_bootstraps.restype = ctypes.c_char_p
    return library


class Mock:
    """librdkafka's mock broker, on a thread of this process. It keeps the last 5 MB of each partition."""

    _BROKER = 1

    def __init__(self) -> None:
        self._library = library = _librdkafka()
        settings, error = ctypes.c_void_p(library.rd_kafka_conf_new()), ctypes.create_string_buffer(512)
        room = ctypes.c_size_t(len(error))
        library.rd_kafka_conf_set(settings, b"log_level", b"0", error, room)
        self._owner = ctypes.c_void_p(library.rd_kafka_new(0, settings, error, room))
        self._cluster = ctypes.c_void_p(library.rd_kafka_mock_cluster_new(self._owner, 1))
        self.address: str = library.rd_kafka_mock_cluster_bootstraps(self._cluster).decode()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._library.rd_kafka_mock_cluster_destroy(self._cluster)
        self._library.rd_kafka_destroy(self._owner)

    def _call(self, function: str, *arguments: object) -> None:
        if code := getattr(self._library, f"rd_kafka_mock_{function}")(self._cluster, *arguments):
            raise RuntimeError(f"{function}: {KafkaError(code)}")

    def create(self, name: str, partitions: int = 2, **settings: str) -> Topic:
        self._call("topic_create", name.encode(), partitions, 1)
        return Topic(self.address, name, partitions, **settings)

    def delete(self, topic: Topic) -> None:
        self._call("topic_delete", topic.name.encode())

    def delete_before(self, topic: Topic, partition: int, offset: int) -> None:
        self._call("partition_delete_records", topic.name.encode(), partition, ctypes.c_int64(offset))

    def limit_version(self, request: int, version: int) -> None:
        self._call("set_apiversion", request, 0, version)

    def advertise(self, port: int) -> None:
        # It returns nothing.
        self._library.rd_kafka_mock_broker_set_host_port(self._cluster, self._BROKER, b"127.0.0.1", port)

    @contextmanager
    def outage(self) -> Iterator[None]:
        """Closes all connections, and refuses new ones."""
        self._call("broker_set_down", self._BROKER)
        try:
            yield
        finally:
            self._call("broker_set_up", self._BROKER)
