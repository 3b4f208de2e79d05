"""Joins the textures into the one array that the kernels read.

A style has 4 MB of textures of its own, and shares 106 MB with all others. A recording has many styles in use at once,
so each atlas is a private mapping of one file, and takes memory only where it differs.
"""

import functools
import mmap
import tempfile
from typing import IO

import numpy as np

from coach_ext.simulator.rendering.models import paint_models
from coach_ext.simulator.rendering.pixels import packed_image
from coach_ext.simulator.rendering.ripmaps import RIPMAP_TEXELS
from coach_ext.simulator.rendering.textures import TREE, paint_plain_models, paint_textures
from coach_ext.simulator.styles import Style

_TEXEL_BYTES = 4


@functools.cache
def _shared_file() -> IO[bytes]:
    """Return a file without a name that holds an atlas, with room left for a style's own textures."""
    file = tempfile.TemporaryFile()  # noqa: SIM115  # It lasts as long as the process.
    file.seek(TREE * RIPMAP_TEXELS * _TEXEL_BYTES)
    file.write(paint_plain_models().data)
    file.write(paint_models().data)
    file.flush()
    return file


@functools.lru_cache(maxsize=32)
def atlas_of(style: Style) -> np.ndarray:
    """Return the ripmaps of all of a style's textures, as a flat array of packed pixels."""
    own = packed_image(paint_textures(style)).ravel()
    atlas = np.frombuffer(mmap.mmap(_shared_file().fileno(), 0, access=mmap.ACCESS_COPY), own.dtype)
    atlas[: len(own)] = own
    return atlas
