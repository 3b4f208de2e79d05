"""What is remembered for this user on this machine. It lies in no folder that could have come from someone else."""

import contextlib
import hashlib
import os
import zipfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from coach_ext.core.errors import InputError
from coach_ext.core.files import new_output

_FOLDER_VARIABLE = "COACH_EXT_STATE"
_CACHE_VARIABLE = "COACH_EXT_CACHE"
_Content = TypeVar("_Content")


@dataclass(frozen=True)
class Register:
    """A set of texts that outlasts the process. Each is an empty file, so that writers need no lock."""

    name: str

    def _path(self, text: str) -> Path:
        import platformdirs

        folder = os.environ.get(_FOLDER_VARIABLE) or platformdirs.user_state_dir("coach-ext")
        return Path(folder, self.name, hashlib.sha256(os.fsencode(text)).hexdigest()).expanduser()

    def __contains__(self, text: str) -> bool:
        return os.access(self._path(text), os.F_OK)

    def add(self, text: str) -> None:
        """Remember the text if the folder can be written. Otherwise the caller only has to find out again."""
        path = self._path(text)
        with contextlib.suppress(OSError):
            path.parent.mkdir(parents=True, exist_ok=True)
            path.touch()


def cache_folder() -> Path:
    """Return the folder for what takes long to make, and may be deleted at any time."""
    import platformdirs

    return Path(os.environ.get(_CACHE_VARIABLE) or platformdirs.user_cache_dir("coach-ext")).expanduser()


def cached_bytes(path: Path, make: Callable[[], bytes], decode: Callable[[bytes], _Content]) -> _Content:
    """Return what a file of the cache holds. One that is missing or damaged is made, and kept if that can be done."""
    with contextlib.suppress(OSError, ValueError, EOFError, zipfile.BadZipFile):
        return decode(path.read_bytes())
    content = make()
    with contextlib.suppress(OSError, InputError):
        path.parent.mkdir(parents=True, exist_ok=True)
        with new_output(path) as partial:
            partial.write_bytes(content)
    return decode(content)
