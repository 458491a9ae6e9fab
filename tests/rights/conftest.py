from contextlib import ExitStack

import pytest

from rights.tenants import SHOP, Tenants


@pytest.fixture
def start(tmp_path):
    with ExitStack() as started:
        yield lambda *settings: started.enter_context(Tenants(tmp_path / "home", *settings))


@pytest.fixture
def shop(start):
    """With ann's SHOP, and no grants."""
    tenants = start()
    tenants.ann.run(*SHOP)
    return tenants


@pytest.fixture
def filtered(shop):
    """The group west reads its own sales without their margin, and all stores."""
    shop.ann.run(
        "GRANT SELECT (store, code, q, day, area) ON TABLE sales TO GROUP west",
        "GRANT SELECT ON TABLE stores TO GROUP west",
        "CREATE ROW FILTER own ON sales TO GROUP west USING (area = 'west')",
    )
    shop.bob.run("USE shop")
    shop.cat.run("USE shop")
    return shop
