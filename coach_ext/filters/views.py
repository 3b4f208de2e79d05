"""View synthesis: what a camera would see from another place, if the world were flat ground and a far backdrop."""

import math
from collections.abc import Sequence
from dataclasses import replace

import cv2
import numpy as np

from coach_ext.core.spaces import View

#: A camera that is turned further from the wanted one is of no use to it.
_WIDEST_TURN_DEG = 75


def moved(view: View, ahead_m: float, right_m: float, turn: float) -> View:
    """The same camera on a car that stands so far from this one, and is turned to the right by `turn` radians."""
    cos, sin = math.cos(turn), math.sin(turn)
    return replace(
        view,
        forward_m=ahead_m + cos * view.forward_m - sin * view.right_m,
        right_m=right_m + sin * view.forward_m + cos * view.right_m,
        yaw_deg=view.yaw_deg + math.degrees(turn),
    )


def _rays(view: View, height: int, width: int) -> np.ndarray:
    """The matrix from a pixel's (column, row, 1) to its ray: ahead of the car, to the right, and down."""
    across, down = (view.right - view.left) / width, (view.bottom - view.top) / height
    plane = [[0, 0, 1], [across, 0, view.left + across / 2], [0, down, view.top + down / 2]]
    pitch, yaw = math.radians(view.pitch_deg), math.radians(view.yaw_deg)
    level, rise, cos, sin = math.cos(pitch), math.sin(pitch), math.cos(yaw), math.sin(yaw)
    return np.array([[cos * level, -sin, cos * rise], [sin * level, cos, sin * rise], [-rise, 0, level]]) @ plane


def homographies(
    source: View, source_size: Sequence[int], target: View, target_size: Sequence[int]
) -> tuple[np.ndarray, np.ndarray, int]:
    """From the target's pixels to the source's: for the backdrop, for the ground, and the first row of the ground."""
    rays, back = _rays(target, *target_size[:2]), np.linalg.inv(_rays(source, *source_size[:2]))
    apart = [target.forward_m - source.forward_m, target.right_m - source.right_m, source.up_m - target.up_m]
    # A ray meets the ground after up_m / (its downward part), so the step between the cameras counts by the inverse.
    ground = rays + np.outer(apart, rays[2]) / target.up_m
    return back @ rays, back @ ground, int(np.count_nonzero(rays[2, 1] * np.arange(target_size[0]) + rays[2, 2] <= 0))


def _paint(canvas: np.ndarray, target: View, picture: np.ndarray, source: View, border: int) -> None:
    backdrop, ground, horizon = homographies(source, picture.shape, target, canvas.shape)
    lowered = ground @ [[1, 0, 0], [0, 1, horizon], [0, 0, 1]]
    for part, matrix in ((canvas[:horizon], backdrop), (canvas[horizon:], lowered)):
        if len(part):
            cv2.warpPerspective(
                picture, matrix, part.shape[1::-1], part, cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP, border
            )


def synthesise(
    pictures: Sequence[tuple[np.ndarray, View]], target: View, size: Sequence[int], border: int = cv2.BORDER_REPLICATE
) -> np.ndarray:
    """(*size, 3) of uint8. The camera that looks most nearly the same way comes first, and the others fill in.

    What none has seen is made up from the first one's edge, by OpenCV's rule `border`.
    """

    def turn_deg(view: View) -> float:
        return abs((view.yaw_deg - target.yaw_deg + 180) % 360 - 180)

    nearest, *others = sorted(pictures, key=lambda item: turn_deg(item[1]))
    _paint(canvas := np.empty((*size[:2], 3), np.uint8), target, *nearest, border)
    if others := [item for item in reversed(others) if turn_deg(item[1]) < _WIDEST_TURN_DEG]:
        for picture, view in (*others, nearest):
            _paint(canvas, target, picture, view, cv2.BORDER_TRANSPARENT)
    return canvas


def clear_rows(view: View, height: int, bonnet_from: float) -> int:
    """How many of a picture's rows lie above the bonnet, which begins at this place on the image plane."""
    return round(height * min(max((bonnet_from - view.top) / (view.bottom - view.top), 1 / height), 1))


def without_bonnet(picture: np.ndarray, view: View, bonnet_from: float) -> tuple[np.ndarray, View]:
    rows = clear_rows(view, len(picture), bonnet_from)
    return picture[:rows], view.part(0, rows / len(picture), 0, 1)
