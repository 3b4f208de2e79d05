"""Joins the textures into the one array that the kernels read.

A style has 4 MB of textures of its own, and shares 106 MB with all others. A recording has many styles in use at once,
so each atlas is a private mapping of one file, and takes memory only where it differs. That file takes over a second
to paint, so it is kept in the cache, where all processes share it too.
"""

import contextlib
import functools
import mmap
import os
import tempfile
from pathlib import Path
from typing import IO

import cv2
import numpy as np

from coach_ext.core.errors import InputError
from coach_ext.core.files import new_output
from coach_ext.core.user_state import cache_folder
from coach_ext.driving.compiled import source_digest
from coach_ext.simulator.rendering.models import TEXTURE_COUNT, paint_models
from coach_ext.simulator.rendering.pixels import packed_image
from coach_ext.simulator.rendering.ripmaps import RIPMAP_TEXELS
from coach_ext.simulator.rendering.textures import TREE, paint_plain_models, paint_textures
from coach_ext.simulator.styles import Style

_TEXEL_BYTES = 4
#: So many files of other versions stay in the cache, since a user may have several installed.
_OTHER_FILES_KEPT = 2


def _paint_into(file: IO[bytes]) -> None:
    """Write an atlas, with room left for a style's own textures."""
    file.seek(TREE * RIPMAP_TEXELS * _TEXEL_BYTES)
    file.write(paint_plain_models().data)
    file.write(paint_models().data)
    file.flush()


def _keep(path: Path) -> None:
    """Paint the cache's file, and delete the oldest of those that other versions have painted."""
    path.parent.mkdir(parents=True, exist_ok=True)
    others = set(path.parent.glob(f"*{path.suffix}")) - {path}
    for outdated in sorted(others, key=os.path.getmtime)[:-_OTHER_FILES_KEPT]:
        outdated.unlink(missing_ok=True)
    with new_output(path) as partial, partial.open("wb") as file:
        _paint_into(file)


@functools.cache
def _shared_file() -> IO[bytes]:
    """Return the file that `_paint_into` has filled. It stays open for as long as the process runs."""
    painters = f"{source_digest(Path(__file__))}-opencv{cv2.__version__}-numpy{np.__version__}"
    path = cache_folder() / "textures" / f"{painters}.atlas"
    with contextlib.suppress(OSError, InputError):
        if not path.exists() or path.stat().st_size != TEXTURE_COUNT * RIPMAP_TEXELS * _TEXEL_BYTES:
            _keep(path)
        return path.open("rb")
    file = tempfile.TemporaryFile()  # noqa: SIM115  # The cache cannot be written.
    _paint_into(file)
    return file


@functools.lru_cache(maxsize=32)
def atlas_of(style: Style) -> np.ndarray:
    """Return the ripmaps of all of a style's textures, as a flat array of packed pixels."""
    own = packed_image(paint_textures(style)).ravel()
    atlas = np.frombuffer(mmap.mmap(_shared_file().fileno(), 0, access=mmap.ACCESS_COPY), own.dtype)
    atlas[: len(own)] = own
    return atlas
