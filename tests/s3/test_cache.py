"""The disk cache, by what the store is asked for."""

import os
import shutil

from s3.objects import parquet, table
from upkeep.site import BY_CITY, CITIES, TOTAL

REQUIRE = "SET cube.routing = require"


def fetched(proxy, part, action):
    """The reads that the action makes of objects with that in their names."""
    proxy.requests.clear()
    action()
    return [it for it in proxy.requests if it.method == "GET" and not it.is_listing and part in it.target]


def ask(site, user, query, rows, setting=REQUIRE):
    """Each user has an engine of their own, with nothing in its memory."""

    def check():
        assert site.gateway.run(setting, query, user=user)[1].rows == rows

    return check


def test_engines_share_it_and_bear_its_loss(start, shop, proxy, tmp_path):
    site, cache = start(home="other"), tmp_path / "other/cache"
    assert fetched(proxy, "/cuboid-", ask(site, "ann", BY_CITY, CITIES))
    assert not fetched(proxy, "/cuboid-", ask(site, "bob", BY_CITY, CITIES))
    shutil.rmtree(cache)
    ask(site, "bob", TOTAL, [(15,)])()
    assert fetched(proxy, "/cuboid-", ask(site, "cat", BY_CITY, CITIES))
    for piece in cache.iterdir():
        piece.write_bytes(b"")
    assert fetched(proxy, "/cuboid-", ask(site, "dan", BY_CITY, CITIES))


def test_a_damaged_piece_is_fetched_again(start, shop, proxy, tmp_path):
    site = start(home="other")
    ask(site, "ann", BY_CITY, CITIES)()
    for piece in (tmp_path / "other/cache").iterdir():
        piece.write_bytes(bytes(piece.stat().st_size))
    assert fetched(proxy, "/cuboid-", ask(site, "bob", BY_CITY, CITIES))


def test_a_check_reads_the_object_and_not_its_copy(shop, store, warehouse):
    assert shop.run("CHECK WAREHOUSE") == []
    file = f"{warehouse}/{min(it for it in store.list(warehouse) if '/rows-' in it)}"
    content = store.get(file)
    store.put(file, content[:10] + bytes([content[10] ^ 1]) + content[11:])
    assert [it[1] for it in shop.run("CHECK WAREHOUSE")] == [file]
    store.put(file, content)
    assert shop.run("CHECK WAREHOUSE") == []


def test_the_files_of_tables_are_not_cached(shop, proxy):
    for user in ("ann", "bob"):
        assert fetched(proxy, "/rows-", ask(shop, user, TOTAL, [(15,)], "SET cube.routing = off"))


def test_it_keeps_to_its_size_and_drops_the_oldest(start, site, proxy, store, warehouse, tmp_path):
    # Each cuboid has about 100 KB of random text.
    words = {name: [os.urandom(1000).hex() for _ in range(100)] for name in "abcd"}
    (tmp_path / "words.parquet").write_bytes(parquet(**words))
    site.run(
        table(f"{tmp_path}/words.parquet", "PARQUET"),
        "CREATE CUBE c FROM t DIMENSIONS (a, b, c, d) CUBOIDS ((a), (b), (c), (d))",
        "BUILD CUBE c",
    )
    limit = max(size for path, size in store.list(warehouse).items() if "/cuboid-" in path) * 5 // 2
    small = start(f"s3.cache.size={limit}", home="small")

    def read(user, name):
        query = f"SELECT MAX({name}) FROM t"
        reads = fetched(proxy, "/cuboid-", ask(small, user, query, [(max(words[name]),)]))
        assert 0 < sum(it.stat().st_size for it in (tmp_path / "small/cache").iterdir()) <= limit
        return reads

    assert all(read("ann", name) for name in "abcd")
    assert not read("bob", "d")
    assert read("bob", "a")


def test_without_room_in_it_a_cube_still_answers(start, shop, tmp_path):
    assert start("s3.cache.size=0", home="other").routed(BY_CITY) == ("cube", CITIES)
    assert not list(tmp_path.glob("other/cache/*"))
