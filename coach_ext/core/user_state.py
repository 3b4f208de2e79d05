"""What is remembered for this user on this machine. It lies in no folder that could have come from someone else."""

import contextlib
import hashlib
import os
from dataclasses import dataclass
from pathlib import Path

_FOLDER_VARIABLE = "COACH_EXT_STATE"


@dataclass(frozen=True)
class Register:
    """A set of texts that outlasts the process. Each is an empty file, so that writers need no lock."""

    name: str

    def _path(self, text: str) -> Path:
        import platformdirs

        folder = os.environ.get(_FOLDER_VARIABLE) or platformdirs.user_state_dir("coach-ext")
        return Path(folder, self.name, hashlib.sha256(os.fsencode(text)).hexdigest())

    def __contains__(self, text: str) -> bool:
        return os.access(self._path(text), os.F_OK)

    def add(self, text: str) -> None:
        """Remember the text if the folder can be written. Otherwise the caller only has to find out again."""
        path = self._path(text)
        with contextlib.suppress(OSError):
            path.parent.mkdir(parents=True, exist_ok=True)
            path.touch()
