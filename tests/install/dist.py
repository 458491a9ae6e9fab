"""What is in bin/dist."""

import os
import subprocess
from pathlib import Path

ROOT = Path(__file__).parents[2]
DIST = ROOT / "bin/dist"


def release(target, *arguments, **variables):
    """Runs the script from outside the checkout, with the quickest compression."""
    environment = {**os.environ, "CARGO_TARGET_DIR": str(target), "COMPRESSION": "1", **variables}
    command = [DIST / "release", *arguments]
    return subprocess.run(command, cwd=target.parent, env=environment, capture_output=True, text=True)
