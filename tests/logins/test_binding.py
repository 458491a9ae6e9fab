"""A gateway that checks no passwords stays on loopback."""

import pytest


@pytest.mark.parametrize("authentication", ["NONE", "NOSASL"])
@pytest.mark.parametrize("tls", [False, True], ids=["plain", "tls"])
def test_it_refuses_to_serve_the_network(launch, authentication, tls):
    # Should it start after all, it is stopped at once.
    with (
        pytest.raises(RuntimeError, match="could log in as anybody.*frontend.bind.unauthenticated"),
        launch("frontend.bind.host=0.0.0.0", authentication=authentication, tls=tls),
    ):
        pass
