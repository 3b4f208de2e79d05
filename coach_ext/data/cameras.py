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
_CROPPED_RATIOS = (1.95, 2.35)
_RATIO_TOLERANCE = 0.02


def declared_cameras(option: CameraOption) -> dict[str, Camera | None]:
    """By the name of the pictures. None stands for the benchmark's camera, of which they may show only some rows."""
    items: list[tuple[str, object]]
    if isinstance(option, Mapping):
        items = list(option.items())
    else:
        given = [] if option is None else option if isinstance(option, list | tuple) else [option]
        items = [_named(item) for item in given]
    cameras: dict[str, Camera | None] = {}
    for name, item in items:
        if str(name) in cameras:
            raise InputError(f"{name} is declared twice. Begin another camera with its name, as in left_camera:fov=90.")
        if isinstance(item, Camera):
            item.validate()
            cameras[str(name)] = item
        elif isinstance(item, str):
            cameras[str(name)] = None if item.strip().lower() == CORL2017 else Camera.from_text(item)
        else:
            raise InputError(f'{item!r} is no camera. Give "{CORL2017}", a text such as "fov=90,up=1.3", or a Camera.')
    return cameras


def _named(item: object) -> tuple[str, object]:
    name, colon, rest = item.partition(":") if isinstance(item, str) else ("", "", "")
    return (name.strip(), rest) if colon and "=" not in name else (CAMERA, item)


def camera_texts(cameras: Mapping[str, Camera | None]) -> dict[str, str]:
    """As a dataset's source keeps them: one spelling for each declaration."""
    return {name: camera.as_text if camera else CORL2017 for name, camera in cameras.items()}


def declared_space(name: str, camera: Camera | None, height: int, width: int) -> Space:
    """Of pictures of this size from that camera."""

    def has_shape_of(whole: Camera) -> bool:
        return math.isclose(width / height, whole.width / whole.height, rel_tol=_RATIO_TOLERANCE)

    if camera:
        if (camera.height, camera.width) != (Camera.height, Camera.width) and not has_shape_of(camera):
            raise InputError(
                f"The pictures of {name} are {height}x{width}, and its Camera has {camera.height}x{camera.width}. "
                "Leave its height and width out: they come from the pictures."
            )
        return dataclasses.replace(camera, height=height, width=width).space
    is_cropped = _CROPPED_RATIOS[0] <= width / height <= _CROPPED_RATIOS[1]
    if not is_cropped and not has_shape_of(Camera()):
        raise InputError(
            f"The pictures of {name} are {height}x{width}, and those of {CORL2017} have the shape of 88x200, or of "
            '600x800 if they are whole. Declare their own camera, as in "fov=90,forward=1.3,up=1.3,pitch=0".'
        )
    whole = camera_space(name)
    view = cropped_camera_space(name, CORL2017_ROWS).view if is_cropped else whole.view
    return dataclasses.replace(whole, shape=(height, width, whole.shape[2]), view=view)


def with_cameras(fields: dict[str, Space], cameras: Mapping[str, Camera | None]) -> dict[str, Space]:
    """A recording's fields, with the declared views."""
    pictures, declared = [name for name, space in fields.items() if space.kind == "image"], {}
    for name, camera in cameras.items():
        if name not in pictures:
            remedy = f"Begin the camera with one of: {', '.join(f'{item}:' for item in pictures)}"
            raise InputError(
                f"The recording has no pictures named {name!r}. {remedy if pictures else 'Leave --camera out'}."
            )
        space = declared[name] = declared_space(name, camera, *fields[name].shape[:2])
        if (space.shape, space.dtype) != (fields[name].shape, fields[name].dtype):
            raise InputError(f"The pictures of {name} are {fields[name]}, and that camera gives {space}. Leave it out.")
    return fields | declared


def resized(fields: dict[str, Space], size: tuple[int, ...]) -> dict[str, Space]:
    """With every picture at a height and a width, or within a longest side. No `size` changes nothing."""
    pictures = {name: space for name, space in fields.items() if space.kind == "image"}
    if size and any(space.has_channels_first for space in pictures.values()):
        raise InputError("--resize needs pictures whose channels come last, and these have them first. Leave it out.")
    return fields | {name: space.at_size(size) for name, space in pictures.items() if size}
