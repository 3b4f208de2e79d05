"""Runs a user's file as a module, and reports what goes wrong in their code as theirs."""

import contextlib
import hashlib
import importlib
import sys
import traceback
import types
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from coach_ext.core.driving_spaces import ACTION_SPACE
from coach_ext.core.errors import RunError
from coach_ext.core.fingerprint import is_library


@contextlib.contextmanager
def users_code(name: str, kind: type[Exception] = RunError) -> Iterator[None]:
    """Turn an exception of the driver `name` into one of this kind. Its traceback becomes text, to leave a worker."""
    try:
        yield
    except (Exception, SystemExit) as error:
        kept = " The episodes that it had finished are kept." if kind is RunError else ""
        raise kind(f"the driver {name} raised an exception.{kept}\n{shown_traceback(error)}") from error


def shown_traceback(error: BaseException) -> str:
    """Return an exception's traceback from where it enters the user's code."""
    frames = error.__traceback__
    while frames and _is_ours(frames.tb_frame.f_code.co_filename):
        frames = frames.tb_next
    return "".join(traceback.format_exception(type(error), error, frames)).rstrip()


def _is_ours(file: str) -> bool:
    return file in (contextlib.__file__, "<frozen runpy>") or Path(file).is_relative_to(Path(__file__).parents[1])


def checked_actions(name: str, actions: object, shape: tuple[int, ...], kind: type[Exception] = RunError) -> np.ndarray:
    """Return what a driver gave as controls of this shape, within their bounds. Raises `kind` if it is none."""
    with contextlib.suppress(TypeError, ValueError, RuntimeError):
        values = np.array(actions, np.float32)
        if values.shape in (shape, (1, *shape)) and np.isfinite(values).all():
            return values.reshape(shape).clip(ACTION_SPACE.low, ACTION_SPACE.high).astype(np.float32)
    raise kind(
        f"the driver {name} returned {repr(actions)[:200]}. Return steer, throttle and brake as plain, "
        f"finite numbers, in the shape {shape}."
    )


@dataclass
class LoadedFile:
    """A driver's file that has run."""

    path: Path
    source: bytes
    module: types.ModuleType
    #: The names of the modules that were imported before it.
    earlier_modules: set[str]

    def _own_files(self) -> dict[str, Path]:
        """Return, by module, the user's files that are imported from its folder or below."""
        files = {}
        for name, module in list(sys.modules.items()):
            file = getattr(module, "__dict__", {}).get("__file__")
            if file and not is_library(name) and Path(file).is_relative_to(self.path.parent):
                files[name] = Path(file)
        return files

    def digest(self, more: str) -> str:
        """Return a digest of its sources. What they make, such as a network's storage, differs between processes."""
        beside = sorted(file for name, file in self._own_files().items() if name != "__main__" and file.is_file())
        return hashlib.sha256(b"".join([more.encode(), self.source, *map(Path.read_bytes, beside)])).hexdigest()

    def unload(self) -> None:
        """Forget the modules that it has imported, since another driver may have a model.py of its own."""
        for name in self._own_files().keys() - self.earlier_modules:
            del sys.modules[name]
        with contextlib.suppress(ValueError):
            sys.path.remove(str(self.path.parent))


_last_loaded: LoadedFile | None = None


def loaded_file(path: Path, source: bytes, *, again: bool = False) -> LoadedFile:
    """Run a file, unless it ran last. The source is passed in, so that a worker needs no copy of the file."""
    global _last_loaded
    if _last_loaded and _last_loaded.path == path and _last_loaded.source == source and not again:
        return _last_loaded
    if _last_loaded:
        _last_loaded.unload()
    module = types.ModuleType(f"driver_{hashlib.sha256(source).hexdigest()[:8]}")
    module.__file__ = str(path)
    _last_loaded = LoadedFile(path, source, module, set(sys.modules))
    sys.modules[module.__name__] = module
    sys.path.insert(0, str(path.parent))
    importlib.invalidate_caches()
    exec(compile(source, path, "exec"), vars(module))
    return _last_loaded
