from pathlib import Path

from harness.server import Gateway

REQUIRE = "SET cube.routing = require"


def uncached_gateway(home: Path, *settings: str) -> Gateway:
    return Gateway(home, "query.cache.enabled=false", *settings)
