"""Finds the shapes that a town's lanes make on the ground: the edge of the road, and the lines that are painted on it.

In each function, `is_shown` says for each of the town's points whether its piece of road is there.
"""

from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np
from scipy.spatial import KDTree

from coach_ext.driving.roads import polylines
from coach_ext.driving.roads.lanes import Marking
from coach_ext.driving.roads.relations import SIDE_SIGNS
from coach_ext.driving.roads.town import Town

#: Every lane is paved at least this far beyond its width.
_LEAST_SHOULDER_M = 0.3
#: The road is drawn with so many pixels to the side of a cell.
_PIXELS_PER_CELL = 4
#: OpenCV takes the corners of a polygon as integers, of which so many bits are the fraction of a pixel.
_FRACTION_BITS = 4
#: Narrower gaps are filled, such as the slivers that turning lanes leave between them.
_GAP_PIXELS = 9
_BLUR_PIXELS = 9
_BLUR_DEVIATION_PIXELS = 2
#: Where a picture has no road at all, OpenCV gives a distance that would overflow in the blur.
_FARTHEST_PIXELS = 1e4
#: Points of two lines that are nearer than this belong to a border which two lanes share.
_SAME_LINE_M = 0.45
_FAR_AWAY_M = -1e6


class Grid(NamedTuple):
    """A rectangle of square cells. Columns run along x, and rows along y."""

    #: The x and y of the first cell.
    corner: np.ndarray
    rows: int
    columns: int
    cell_m: float


class LinePoints(NamedTuple):
    """Points on painted lines. Each array has a row for each point."""

    #: (points, 2) of x and y.
    places: np.ndarray
    yaws: np.ndarray
    #: How far along its line each is.
    along_m: np.ndarray
    #: Each is a Marking.
    markings: np.ndarray

    def only(self, is_kept: np.ndarray) -> "LinePoints":
        """Return the points that a mask keeps."""
        return LinePoints(*(values[is_kept] for values in self))


class Outline(NamedTuple):
    """The paved area of an unbroken piece of a lane."""

    #: (n, 2) of x and y, and for each the unit vector that leads away from the lane's middle.
    corners: np.ndarray
    outward: np.ndarray
    #: The least x and y of its corners, and the greatest.
    bounds: tuple[float, float, float, float]


def edge_distances(outlines: Sequence[Outline], grid: Grid) -> np.ndarray:
    """Return (rows, columns): how many metres each cell is outside the road. It is negative on the road."""
    pixel_m = grid.cell_m / _PIXELS_PER_CELL
    pixels = Grid(grid.corner, grid.rows * _PIXELS_PER_CELL, grid.columns * _PIXELS_PER_CELL, pixel_m)
    road = _draw_road(outlines, pixels)
    # This mask is within 2% of the exact distance, and several times as fast.
    outside = cv2.distanceTransform(1 - road, cv2.DIST_L2, cv2.DIST_MASK_5).clip(max=_FARTHEST_PIXELS)
    inside = cv2.distanceTransform(road, cv2.DIST_L2, cv2.DIST_MASK_5)
    # Both measure to the centre of the first pixel beyond the edge, which is half a pixel too far.
    overshoot = road - np.float32(0.5)
    signed = outside - (inside - overshoot)
    smooth = cv2.GaussianBlur(signed, (_BLUR_PIXELS, _BLUR_PIXELS), _BLUR_DEVIATION_PIXELS)
    return smooth[::_PIXELS_PER_CELL, ::_PIXELS_PER_CELL] * pixel_m


def road_outlines(town: Town, is_shown: np.ndarray) -> list[Outline]:
    half_widths_m = town.lanes["width"][town.lane_of_point, None] / 2
    reach_m = half_widths_m + np.maximum(town.borders.shoulders_m, _LEAST_SHOULDER_M)
    rightward = polylines.rightward(town.points[:, 2])
    left_edge = town.points[:, :2] - rightward * reach_m[:, :1]
    right_edge = town.points[:, :2] + rightward * reach_m[:, 1:]
    outlines = []
    for piece in _shown_pieces(town, is_shown):
        corners = np.concatenate([right_edge[piece], left_edge[piece[::-1]]])
        outward = np.concatenate([rightward[piece], -rightward[piece[::-1]]])
        outlines.append(Outline(corners, outward, (*corners.min(axis=0).tolist(), *corners.max(axis=0).tolist())))
    return outlines


def _draw_road(outlines: Sequence[Outline], pixels: Grid) -> np.ndarray:
    """Return a (rows, columns) picture that is 1 on the road and its shoulders, and 0 elsewhere."""
    west, north = pixels.corner.tolist()
    east = west + pixels.columns * pixels.cell_m
    south = north + pixels.rows * pixels.cell_m
    road = np.zeros((pixels.rows, pixels.columns), np.uint8)
    for outline in outlines:
        least_x, least_y, most_x, most_y = outline.bounds
        if most_x < west or least_x > east or most_y < north or least_y > south:
            continue
        # OpenCV also fills the pixels on a polygon's outline, which makes it half a pixel wider on each side.
        in_pixels = (outline.corners - pixels.corner) / pixels.cell_m - outline.outward / 2
        cv2.fillPoly(road, [np.rint(in_pixels * 2**_FRACTION_BITS).astype(np.int32)], 1, shift=_FRACTION_BITS)
    return cv2.morphologyEx(road, cv2.MORPH_CLOSE, np.ones((_GAP_PIXELS, _GAP_PIXELS), np.uint8))


def _shown_pieces(town: Town, is_shown: np.ndarray) -> list[np.ndarray]:
    """Return the points of each unbroken piece of a lane that is shown."""
    is_lane_end = town.lane_of_point[:-1] != town.lane_of_point[1:]
    is_piece_end = is_lane_end | (is_shown[:-1] != is_shown[1:])
    pieces = np.split(np.arange(len(is_shown)), np.flatnonzero(is_piece_end) + 1)
    return [piece for piece in pieces if is_shown[piece[0]]]


def lane_lines(town: Town, is_shown: np.ndarray) -> LinePoints:
    """Return the points of all painted lines. A line between two lanes is there only once."""
    lines = [_far_away_line()]
    for lane in town.lanes:
        for side in range(len(SIDE_SIGNS)):
            lines.append(_line_beside(town, is_shown, lane, side))
    points = LinePoints(*(np.concatenate(parts) for parts in zip(*lines, strict=True)))
    line_of_point = np.repeat(np.arange(len(lines)), [len(line.places) for line in lines])

    earlier, later = KDTree(points.places).query_pairs(_SAME_LINE_M, output_type="ndarray").T
    repeated = later[line_of_point[earlier] != line_of_point[later]]
    is_kept = np.ones(len(points.places), bool)
    is_kept[repeated] = False
    return points.only(is_kept)


def _line_beside(town: Town, is_shown: np.ndarray, lane: np.void, side: int) -> LinePoints:
    """Return the painted points on one side of a LANE. The side is 0 for the left and 1 for the right."""
    own = slice(lane["first"], lane["last"] + 1)
    yaws = town.points[own, 2]
    places = town.points[own, :2] + SIDE_SIGNS[side] * polylines.rightward(yaws) * lane["width"] / 2
    border = LinePoints(places, yaws, polylines.distances(places), town.borders.markings[own, side])
    return border.only(is_shown[own] & (border.markings != Marking.NONE))


def _far_away_line() -> LinePoints:
    """Return a line of one point far outside the town, so that a search finds one even in a town without lines."""
    return LinePoints(
        places=np.full((1, 2), _FAR_AWAY_M),
        yaws=np.zeros(1),
        along_m=np.zeros(1),
        markings=np.array([Marking.DASHED_YELLOW]),
    )
