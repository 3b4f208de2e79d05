"""Copies a sweep's results to another folder, or to any file system that pyarrow knows by its URI."""

from pathlib import Path, PurePosixPath

from coach_ext.core import console
from coach_ext.core.errors import InputError


class Upload:
    def __init__(self, target: str, folder: Path) -> None:
        """The copy is <target>/<experiment>/<time>. Raises InputError if that cannot be made."""
        import pyarrow
        from pyarrow import fs

        self._folder, self._errors = folder.resolve(), (OSError, pyarrow.ArrowException)
        try:
            self._system, root = (
                fs.FileSystem.from_uri(target)
                if "://" in target
                else (fs.LocalFileSystem(), Path(target).expanduser().resolve())
            )
            self._root = PurePosixPath(root, *self._folder.parts[-2:])
            if Path(self._root).is_relative_to(self._folder):
                raise InputError(f"--upload-dir {target} is where the sweep already lies. Choose another folder.")
            self._system.create_dir(str(self._root))
        except self._errors as error:
            raise InputError(f"Cannot write to --upload-dir {target} ({error}). Choose another.") from None

    def send(self, *names: str) -> None:
        """Files or folders of the sweep. A failure does not stop it."""
        from pyarrow import fs

        try:
            for source in filter(Path.exists, (self._folder / name for name in names)):
                for file in filter(Path.is_file, [source, *source.rglob("*")]):
                    target = self._root / file.relative_to(self._folder).as_posix()
                    self._system.create_dir(str(target.parent))
                    fs.copy_files(str(file), str(target), destination_filesystem=self._system)
        except self._errors as error:
            console.warn(f"Could not upload {', '.join(names)} ({error}). `coach sweep --restore` tries again.")
