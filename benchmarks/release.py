"""The first release as a peer: it is checked out from git, and runs in this environment."""

import contextlib
import os
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path

RELEASE = "96e1628"
ROOT = Path(__file__).resolve().parents[1]


@contextlib.contextmanager
def checked_out() -> Iterator[Path]:
    with tempfile.TemporaryDirectory() as folder:
        archive = subprocess.run(["git", "archive", RELEASE], cwd=ROOT, check=True, stdout=subprocess.PIPE).stdout
        subprocess.run(["tar", "-x", "-C", folder], input=archive, check=True)
        yield Path(folder)


def importing_from(tree: Path) -> dict[str, str]:
    """The environment of a process that imports that tree's coach_ext."""
    return os.environ | {"PYTHONPATH": str(tree)}
