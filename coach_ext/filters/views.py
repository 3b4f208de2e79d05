"""View synthesis: what a camera would see from another place, if the world were flat ground and a far backdrop."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import cv2
import numpy as np

from coach_ext.core.spaces import View

#: A camera that is turned further from the wanted one is of no use to it.
_WIDEST_TURN_DEG = 75


class Homographies(NamedTuple):
    """The 3x3 matrices from a (column, row, 1) of one camera's picture to the same point in another's."""

    backdrop: np.ndarray
    ground: np.ndarray
    #: The first row that shows the ground. The rows above it show the backdrop.
    horizon: int


def moved(view: View, ahead_m: float, right_m: float, turn: float) -> View:
    """Return the same camera on a car that stands so far from this one, and is turned right by `turn` radians."""
    cos = math.cos(turn)
    sin = math.sin(turn)
    return replace(
        view,
        forward_m=ahead_m + cos * view.forward_m - sin * view.right_m,
        right_m=right_m + sin * view.forward_m + cos * view.right_m,
        yaw_deg=view.yaw_deg + math.degrees(turn),
    )


def _rays(view: View, height: int, width: int) -> np.ndarray:
    """Return the matrix from a pixel's (column, row, 1) to its ray: ahead of the car, to the right, and down."""
    pixel_width = (view.right - view.left) / width
    pixel_height = (view.bottom - view.top) / height
    pixel_to_camera = [
        [0, 0, 1],
        [pixel_width, 0, view.left + pixel_width / 2],
        [0, pixel_height, view.top + pixel_height / 2],
    ]
    cos_pitch = math.cos(math.radians(view.pitch_deg))
    sin_pitch = math.sin(math.radians(view.pitch_deg))
    cos_yaw = math.cos(math.radians(view.yaw_deg))
    sin_yaw = math.sin(math.radians(view.yaw_deg))
    camera_to_car = [
        [cos_yaw * cos_pitch, -sin_yaw, cos_yaw * sin_pitch],
        [sin_yaw * cos_pitch, cos_yaw, sin_yaw * sin_pitch],
        [-sin_pitch, 0, cos_pitch],
    ]
    return np.array(camera_to_car) @ pixel_to_camera


def homographies(source: View, source_size: Sequence[int], target: View, target_size: Sequence[int]) -> Homographies:
    """Return the maps from the target's pixels to the source's. Each size begins with a height and a width."""
    target_rays = _rays(target, *target_size[:2])
    ray_to_source = np.linalg.inv(_rays(source, *source_size[:2]))
    downward = target_rays[2]
    apart_m = [target.forward_m - source.forward_m, target.right_m - source.right_m, source.up_m - target.up_m]
    # A ray meets the ground after up_m / (its downward part), so the step between the cameras counts by the inverse.
    ground_rays = target_rays + np.outer(apart_m, downward) / target.up_m
    downward_by_row = downward[1] * np.arange(target_size[0]) + downward[2]
    return Homographies(
        backdrop=ray_to_source @ target_rays,
        ground=ray_to_source @ ground_rays,
        horizon=int(np.count_nonzero(downward_by_row <= 0)),
    )


def _paint(canvas: np.ndarray, target: View, picture: np.ndarray, source: View, border: int) -> None:
    """Paint the source's picture onto the target's canvas, in place.

    `border` is the `cv2.BORDER_*` mode for the pixels that the source did not see.
    """
    backdrop, ground, horizon = homographies(source, picture.shape, target, canvas.shape)
    # The rows of the canvas's lower part are counted from the horizon.
    ground_from_horizon = ground @ [[1, 0, 0], [0, 1, horizon], [0, 0, 1]]
    for part, matrix in ((canvas[:horizon], backdrop), (canvas[horizon:], ground_from_horizon)):
        height, width = part.shape[:2]
        if height:
            cv2.warpPerspective(picture, matrix, (width, height), part, cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP, border)


def synthesise(
    pictures: Sequence[tuple[np.ndarray, View]], target: View, size: Sequence[int], border: int = cv2.BORDER_REPLICATE
) -> np.ndarray:
    """Return what the target's camera would see, as (height, width, 3) of uint8. `size` begins with those two.

    The camera that looks most nearly the same way comes first, and the others fill in. What none has seen is made up
    from the first one's edge, in the `cv2.BORDER_*` mode `border`.
    """

    def turn_deg(view: View) -> float:
        return abs((view.yaw_deg - target.yaw_deg + 180) % 360 - 180)

    nearest, *others = sorted(pictures, key=lambda picture_and_view: turn_deg(picture_and_view[1]))
    canvas = np.empty((*size[:2], 3), np.uint8)
    _paint(canvas, target, *nearest, border)
    useful = [(picture, view) for picture, view in others if turn_deg(view) < _WIDEST_TURN_DEG]
    if useful:
        # The furthest turned is painted first, so that each nearer camera covers it with what that one has seen.
        for picture, view in (*reversed(useful), nearest):
            _paint(canvas, target, picture, view, cv2.BORDER_TRANSPARENT)
    return canvas


def clear_rows(view: View, height: int, bonnet_from: float) -> int:
    """Return how many rows, at least one, lie above the bonnet, which begins at this place on the image plane."""
    clear_share = (bonnet_from - view.top) / (view.bottom - view.top)
    return round(height * min(max(clear_share, 1 / height), 1))


def without_bonnet(picture: np.ndarray, view: View, bonnet_from: float) -> tuple[np.ndarray, View]:
    """Return the part of the picture that lies above the bonnet, and the view of that part."""
    rows = clear_rows(view, len(picture), bonnet_from)
    return picture[:rows], view.part(0, rows / len(picture), 0, 1)
