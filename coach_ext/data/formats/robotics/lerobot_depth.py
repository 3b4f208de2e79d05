"""Decodes LeRobot's depth cameras to metres. A video holds 12-bit codes, and a picture millimetres or metres."""

from collections.abc import Mapping
from pathlib import Path
from typing import IO, Any

import numpy as np

from coach_ext.core.spaces import Space
from coach_ext.data.formats.common.camera_logs import opened_picture
from coach_ext.data.formats.common.recording import UnusableError

_CODE_COUNT = 2**12
_MILLIMETRES_PER_METRE = 1000


class NoMetresError(UnusableError):
    """A depth camera's pictures are sound, but have been scaled in a way that the dataset does not state."""

    def __init__(self) -> None:
        super().__init__("its depth has an unknown scale, and cannot be turned into metres")


def _settings(feature: Mapping[str, Any]) -> dict[str, Any]:
    """Return what a feature says about its encoding. Releases differ in where they keep that, and in the prefix."""
    stated = {**(feature.get("video_info") or {}), **(feature.get("info") or {})}
    return {name.removeprefix("video."): value for name, value in stated.items() if value not in (None, "")}


def is_depth(key: str, feature: Mapping[str, Any]) -> bool:
    """Return whether a camera is marked as one of depth, or is named so and has a single channel."""
    settings = _settings(feature)
    shape = feature.get("shape") or ()
    has_one_channel = len(shape) == 2 or 1 in shape
    return bool(settings.get("is_depth_map")) or "depth_min" in settings or ("depth" in key and has_one_channel)


def metres_by_code(feature: Mapping[str, Any]) -> np.ndarray:
    """Return the depth that each code of a video stands for. What the feature does not state has LeRobot's default."""
    settings = _settings(feature)
    nearest_m = float(settings.get("depth_min", 0.01))
    farthest_m = float(settings.get("depth_max", 10.0))
    shift_m = float(settings.get("shift", 3.5))
    is_logarithmic = settings.get("use_log", True)
    if not nearest_m < farthest_m or (is_logarithmic and not nearest_m + shift_m > 0):
        raise NoMetresError
    if not is_logarithmic:
        return np.linspace(nearest_m, farthest_m, _CODE_COUNT, dtype=np.float32)
    shifted_m = np.geomspace(nearest_m + shift_m, farthest_m + shift_m, _CODE_COUNT)
    return (shifted_m - shift_m).astype(np.float32)


def read_depth(feature: Mapping[str, Any], source: Path | IO[bytes]) -> np.ndarray:
    """Return a TIFF or PNG file's depth in metres, of shape (height, width, 1). It is 0 where nothing was measured."""
    with opened_picture(source, ("TIFF", "PNG", "JPEG")) as image:
        if not image.mode.startswith(("I", "F")):
            raise NoMetresError
        in_millimetres = image.mode != "F" or _settings(feature).get("depth_unit") == "mm"
        depth = np.asarray(image, np.float32)[..., None]
    metres = depth / _MILLIMETRES_PER_METRE if in_millimetres else depth
    return np.nan_to_num(metres, nan=0, posinf=0, neginf=0)


def depth_space(shape: tuple[int, ...]) -> Space:
    """Return the space of depth pictures of this shape, from a camera whose mounting is unknown."""
    return Space("image", shape, "float32", names=("depth",), units=("m",))
