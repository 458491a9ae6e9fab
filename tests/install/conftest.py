import shutil
import subprocess
from pathlib import Path

import pytest

from harness.server import PROGRAM
from install.dist import release


@pytest.fixture(scope="package")
def archive(tmp_path_factory):
    target = tmp_path_factory.mktemp("target")
    done = release(target, PROGRAM)
    assert done.returncode == 0, done.stderr
    yield Path(done.stdout.strip())
    shutil.rmtree(target)


@pytest.fixture(scope="package")
def prefix(archive, tmp_path_factory):
    """Stands for /usr/local."""
    root = tmp_path_factory.mktemp("root")
    (folder := root / "usr/local").mkdir(parents=True)
    subprocess.run(["tar", "-xzf", archive, "-C", folder, "--strip-components=1"], check=True)
    yield folder
    shutil.rmtree(root)
