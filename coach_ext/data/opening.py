"""Opens what a user names as a dataset. The importers are loaded only if it is a recording."""

from pathlib import Path

from coach_ext.data.dataset import Store
from coach_ext.data.manifest import is_dataset


def open_any(path: Path) -> Store:
    """Open a dataset, or a recording, which is converted first."""
    if is_dataset(path) or not path.exists():
        return Store(path)
    from coach_ext.data.convert import open_converted

    return open_converted(path)
