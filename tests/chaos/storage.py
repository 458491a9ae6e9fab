"""Where the warehouse and the external table are. The campaign's own reads and writes meet no faults."""

import os
from contextlib import ExitStack, suppress
from pathlib import Path

from harness.s3 import Proxy, SeaweedFS

# Less than the segments take, so that pieces must go.
CACHE_BYTES = 200_000


def sizes_in(folder: Path) -> dict[str, int]:
    """By the paths within it. Files may vanish meanwhile."""
    sizes = {}
    for file in (Path(parent, name) for parent, _, names in os.walk(folder) for name in names):
        try:
            sizes[str(file.relative_to(folder))] = file.stat().st_size
        except FileNotFoundError:
            continue
    return sizes


class Folders:
    proxy = None

    def __init__(self, folder: Path, _: ExitStack) -> None:
        self.warehouse, self.lake = folder / "warehouse", folder / "lake"
        self.lake.mkdir()
        self.settings = [f"warehouse={self.warehouse}"]

    def add_to_lake(self, name: str, content: bytes) -> None:
        (draft := self.lake / f".{name}").write_bytes(content)
        draft.rename(self.lake / name)

    def warehouse_files(self) -> set[str]:
        return set(sizes_in(self.warehouse))

    def read(self, path: str) -> bytes | None:
        with suppress(FileNotFoundError):
            return (self.warehouse / path).read_bytes()
        return None

    def overwrite(self, path: str, content: bytes) -> None:
        with suppress(FileNotFoundError), (self.warehouse / path).open("r+b") as file:
            file.write(content)


class Buckets:
    def __init__(self, folder: Path, parts: ExitStack) -> None:
        self._store = parts.enter_context(SeaweedFS(folder / "seaweedfs"))
        self.proxy = parts.enter_context(Proxy(self._store))
        bucket = self._store.create_bucket("campaign")
        self.warehouse, self.lake = f"{bucket}/warehouse", f"{bucket}/lake"
        self.settings = [
            *self.proxy.settings,
            f"warehouse={self.warehouse}",
            "s3.timeout=8s",
            f"s3.cache.size={CACHE_BYTES}",
        ]

    def add_to_lake(self, name: str, content: bytes) -> None:
        self._store.put(f"{self.lake}/{name}", content)

    def warehouse_files(self) -> set[str]:
        return set(self._store.list(self.warehouse))

    def read(self, path: str) -> bytes | None:
        status, content = self._store.request("GET", f"{self.warehouse}/{path}")
        return content if status == 200 else None

    def overwrite(self, path: str, content: bytes) -> None:
        self._store.put(f"{self.warehouse}/{path}", content)


Storage = Folders | Buckets
STORAGES: dict[str, type[Storage]] = {"s3": Buckets, "folder": Folders}
