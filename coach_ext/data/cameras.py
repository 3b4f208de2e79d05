"""The cameras that a user declares for a recording, and the views that its pictures then have."""

import dataclasses
import math
from collections.abc import Mapping, Sequence

from coach_ext.core.camera import Camera
from coach_ext.core.driving_spaces import CAMERA, CORL2017_ROWS, camera_space, cropped_camera_space
from coach_ext.core.errors import InputError
from coach_ext.core.spaces import Space

CORL2017 = "corl2017"
#: One camera, texts of which each may begin with "NAME:", or cameras by name.
CameraOption = str | Camera | Sequence[str] | Mapping[str, str | Camera] | None
#: Width over height. The CoRL2017 dataset's rows have 2.03 as they are cut, and 2.27 at 88x200.
_LEAST_CROPPED_RATIO = 1.95
_GREATEST_CROPPED_RATIO = 2.35
_RATIO_TOLERANCE = 0.02


def declared_cameras(option: CameraOption) -> dict[str, Camera | None]:
    """Return the cameras of a user's option, each by the name of its field.

    None stands for the benchmark's camera, of which the pictures may show only some rows.
    """
    cameras: dict[str, Camera | None] = {}
    for name, declaration in _named_declarations(option):
        if name in cameras:
            raise InputError(f"{name} is declared twice. Begin another camera with its name, as in left_camera:fov=90.")
        cameras[name] = _camera_of(declaration)
    return cameras


def _named_declarations(option: CameraOption) -> list[tuple[str, object]]:
    if option is None:
        return []
    if isinstance(option, Mapping):
        return [(str(name), declaration) for name, declaration in option.items()]
    if isinstance(option, list | tuple):
        return [_with_name(declaration) for declaration in option]
    return [_with_name(option)]


def _with_name(declaration: object) -> tuple[str, object]:
    """Split a text such as "left_camera:fov=90" at its name. Whatever has no name declares the forward camera."""
    if isinstance(declaration, str):
        name, colon, rest = declaration.partition(":")
        if colon and "=" not in name:
            return name.strip(), rest
    return CAMERA, declaration


def _camera_of(declaration: object) -> Camera | None:
    if isinstance(declaration, Camera):
        declaration.validate()
        return declaration
    if not isinstance(declaration, str):
        raise InputError(
            f'{declaration!r} is no camera. Give "{CORL2017}", a text such as "fov=90,up=1.3", or a Camera.'
        )
    if declaration.strip().lower() == CORL2017:
        return None
    return Camera.from_text(declaration)


def camera_texts(cameras: Mapping[str, Camera | None]) -> dict[str, str]:
    """Return the cameras as a dataset's source keeps them, with one spelling for each declaration."""
    return {name: camera.as_text if camera else CORL2017 for name, camera in cameras.items()}


def declared_space(name: str, camera: Camera | None, height: int, width: int) -> Space:
    """Return the space of pictures of this size from a declared camera. None is the benchmark's camera."""
    if camera is None:
        return _corl2017_space(name, height, width)
    declares_size = (camera.height, camera.width) != (Camera.height, Camera.width)
    if declares_size and not _has_ratio_of(camera, height, width):
        raise InputError(
            f"The pictures of {name} are {height}x{width}, and its Camera has {camera.height}x{camera.width}. "
            "Leave its height and width out: they come from the pictures."
        )
    return dataclasses.replace(camera, height=height, width=width).space


def _corl2017_space(name: str, height: int, width: int) -> Space:
    """Return the space of pictures from the benchmark's camera. Their shape tells whether they are cropped."""
    is_cropped = _LEAST_CROPPED_RATIO <= width / height <= _GREATEST_CROPPED_RATIO
    if not is_cropped and not _has_ratio_of(Camera(), height, width):
        raise InputError(
            f"The pictures of {name} are {height}x{width}, and those of {CORL2017} have the shape of 88x200, or of "
            '600x800 if they are whole. Declare their own camera, as in "fov=90,forward=1.3,up=1.3,pitch=0".'
        )
    whole = camera_space(name)
    view = cropped_camera_space(name, CORL2017_ROWS).view if is_cropped else whole.view
    return dataclasses.replace(whole, shape=(height, width, whole.shape[2]), view=view)


def _has_ratio_of(camera: Camera, height: int, width: int) -> bool:
    return math.isclose(width / height, camera.width / camera.height, rel_tol=_RATIO_TOLERANCE)


def with_cameras(fields: dict[str, Space], cameras: Mapping[str, Camera | None]) -> dict[str, Space]:
    """Return a recording's fields, with the views of the declared cameras."""
    pictures = [name for name, space in fields.items() if space.kind == "image"]
    declared = {}
    for name, camera in cameras.items():
        if name not in pictures:
            prefixes = ", ".join(f"{picture}:" for picture in pictures)
            remedy = f"Begin the camera with one of: {prefixes}" if pictures else "Leave --camera out"
            raise InputError(f"The recording has no pictures named {name!r}. {remedy}.")
        recorded = fields[name]
        height, width = recorded.shape[:2]
        space = declared_space(name, camera, height, width)
        if (space.shape, space.dtype) != (recorded.shape, recorded.dtype):
            raise InputError(f"The pictures of {name} are {recorded}, and that camera gives {space}. Leave it out.")
        declared[name] = space
    return fields | declared


def resized(fields: dict[str, Space], size: tuple[int, ...]) -> dict[str, Space]:
    """Return the fields with every picture at `size`: a height and a width, a longest side, or () for no change."""
    if not size:
        return dict(fields)
    pictures = {name: space for name, space in fields.items() if space.kind == "image"}
    if any(space.has_channels_first for space in pictures.values()):
        raise InputError("--resize needs pictures whose channels come last, and these have them first. Leave it out.")
    return fields | {name: space.at_size(size) for name, space in pictures.items()}
