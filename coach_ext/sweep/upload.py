"""Copies a sweep's folder to --upload-dir, piece by piece."""

from collections.abc import Iterator
from pathlib import Path, PurePosixPath

from coach_ext.core import console
from coach_ext.core.errors import InputError


class Upload:
    """A copy of a sweep's folder at <target>/<experiment>/<time>. The target is a folder, or a URI of PyArrow's."""

    def __init__(self, target: str, folder: Path) -> None:
        """Make the copy's folder. Raises InputError if that fails."""
        import pyarrow
        from pyarrow import fs

        self._folder = folder.resolve()
        self._errors = (OSError, pyarrow.ArrowException)
        try:
            if "://" in target:
                self._file_system, root = fs.FileSystem.from_uri(target)
            else:
                self._file_system = fs.LocalFileSystem()
                root = Path(target).expanduser().resolve()
            experiment_and_time = self._folder.parts[-2:]
            self._copy = PurePosixPath(root, *experiment_and_time)
            if Path(self._copy).is_relative_to(self._folder):
                raise InputError(f"--upload-dir {target} is where the sweep already lies. Choose another folder.")
            self._file_system.create_dir(str(self._copy))
        except self._errors as error:
            raise InputError(f"Cannot write to --upload-dir {target} ({error}). Choose another.") from None

    def send(self, *names: str) -> None:
        """Copy the sweep's files or folders of these names, where they exist. A failure only gives a warning."""
        from pyarrow import fs

        try:
            for name in names:
                for file in _files_at(self._folder / name):
                    target = self._copy / file.relative_to(self._folder).as_posix()
                    self._file_system.create_dir(str(target.parent))
                    fs.copy_files(str(file), str(target), destination_filesystem=self._file_system)
        except self._errors as error:
            console.warn(f"Could not upload {', '.join(names)} ({error}). `coach sweep --restore` tries again.")


def _files_at(path: Path) -> Iterator[Path]:
    """Yield the file at a path, or every file below the folder there."""
    if not path.exists():
        return
    for candidate in [path, *path.rglob("*")]:
        if candidate.is_file():
            yield candidate
