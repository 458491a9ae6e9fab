"""Other OS users can read nothing that Cubegate has written."""

import os

import pytest

from upkeep.site import SALES


@pytest.fixture(autouse=True)
def usual_umask():
    before = os.umask(0o022)
    yield
    os.umask(before)


def open_to_others(folder):
    """What can be reached from outside, apart from the log that the test itself has opened."""
    found = [it for it in folder.iterdir() if it.lstat().st_mode & 0o077 and it.name != "gateway.log"]
    return [it for it in found if not it.is_dir()] + [
        it for below in found if below.is_dir() for it in open_to_others(below)
    ]


def test_the_home_a_warehouse_elsewhere_and_a_backup_are_private(start, tmp_path):
    (tmp_path / "elsewhere").mkdir()
    site = start(f"warehouse={tmp_path}/elsewhere")
    site.run(
        *SALES, "BUILD CUBE c", f"BACKUP TO '{tmp_path}/backup'", f"EXPORT CUBE c TO '{tmp_path}/export'"
    )
    site.stop()
    assert open_to_others(tmp_path) == []

    for path in (tmp_path / "elsewhere").rglob("*"):
        path.chmod(0o755)
    start(f"warehouse={tmp_path}/elsewhere").stop()
    assert {it.relative_to(tmp_path).parts[1] for it in open_to_others(tmp_path)} == {
        "committed",
        "reserve",
        "warehouse.json",
    }
