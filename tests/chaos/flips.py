"""Flips bits in stored files."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from random import Random

from chaos.client import Client
from chaos.storage import Storage, sizes_in
from chaos.tally import Tally
from chaos.waiting import outlast

# Most files are in a cache, or wait for the clean-up, so one alone would seldom be read.
FILES_AT_ONCE = 8


def _flipped(content: bytes, random: Random) -> bytes:
    changed = bytearray(content)
    changed[random.randrange(len(content))] ^= 1 << random.randrange(8)
    return bytes(changed)


def _newest(storage: Storage, area: str) -> list[str]:
    """A file's name, or its folder's, starts with a version of the catalog."""
    versions = {
        path: path.split("/")[1].replace(".", "-").split("-")[0]
        for path in storage.warehouse_files()
        if path.startswith(f"{area}/")
    }
    numbered = (path for path, version in versions.items() if version.isdigit())
    return sorted(numbered, key=lambda path: (int(versions[path]), path))[-4 * FILES_AT_ONCE :]


def flip(storage: Storage, area: str, random: Random) -> dict[str, bytes]:
    """Gives what the files held before."""
    paths, before = _newest(storage, area), {}
    for path in random.sample(paths, min(len(paths), FILES_AT_ONCE)):
        if content := storage.read(path):
            before[path] = content
            storage.overwrite(path, _flipped(content, random))
    return before


@contextmanager
def flipped_for_a_while(storage: Storage, area: str, random: Random) -> Iterator[int]:
    """For files that nothing but a backup would mend. Gives their number."""
    before = flip(storage, area, random)
    try:
        yield len(before)
    finally:
        for path, content in before.items():
            if storage.read(path):
                storage.overwrite(path, content)


def flip_in_cache(home: Path, random: Random) -> int:
    pieces = sorted(name for name, size in sizes_in(home / "cache").items() if size)
    count = 0
    for name in random.sample(pieces, min(len(pieces), FILES_AT_ONCE)):
        with suppress(FileNotFoundError), (home / "cache" / name).open("r+b") as piece:
            content = _flipped(piece.read(), random)
            piece.seek(0)
            piece.write(content)
            count += 1
    return count


def mend(administrator: Client, tally: Tally) -> None:
    """Only cubes may still be damaged, and what `CHECK WAREHOUSE` advises must mend them."""

    def check_and_follow() -> list[str]:
        findings = administrator.insist("CHECK WAREHOUSE")
        tally.count("Damage", "files that the last checks found", len(findings))
        for remedy in {remedy for name, _, _, remedy in findings if name.startswith("cube ")}:
            administrator.insist(remedy)
        return list(map(str, findings))

    if left := outlast(check_and_follow):
        tally.find(f"damage that was not mended: {left[:3]}")
