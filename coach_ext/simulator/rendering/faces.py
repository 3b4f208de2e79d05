"""All that is drawn above the ground is a textured parallelogram. This module makes them for what never moves."""

import functools
import math
from collections.abc import Iterator

import cv2
import numpy as np

from coach_ext.driving.labels import BUILDING, FENCE, OTHER, POLE, ROAD_LINE, SIGN, VEGETATION, WALL
from coach_ext.driving.roads import polylines
from coach_ext.driving.roads.ground import CELL_M, Ground, smooth_noise
from coach_ext.driving.roads.lanes import STOP_SIGN
from coach_ext.driving.roads.town import Town
from coach_ext.simulator.rendering import models, textures
from coach_ext.simulator.rendering.weather import direction_to_sun
from coach_ext.simulator.scenery import MAST_M, SIGN_POLE_M, STOREY_M, Kind
from coach_ext.simulator.signals import signals_of
from coach_ext.simulator.styles import Style

#: Flags: has holes; turns to the camera about its middle; ignores the light; is a shadow on the ground; has no back.
CUTOUT, BILLBOARD, GLOWS, SHADOW, ONE_SIDED = 1, 2, 4, 8, 16

#: `corner` is the top left seen from outside. `signal` is the light whose state picks the texture, or -1.
FACE = np.dtype(
    [
        *((name, "f8", 3) for name in ("corner", "across", "down")),
        ("repeats", "f8", 2),
        *((name, "i8") for name in ("texture", "label", "flags", "signal")),
    ],
    align=True,
)
SHADOW_CELL_M = CELL_M / 2
BLUR_LEVELS = 6
_TREE_WIDTH_SHARE = 0.7
#: A light over the road is seen from afar, where CARLA's bloom makes it look this many times as large.
_OVERHEAD_SCALE = 1.5
_SIGN_M, _STOP_LINE_M = 0.9, 0.5


def _footprints(boxes: np.ndarray, half_length: np.ndarray | float, half_width: np.ndarray | float) -> np.ndarray:
    """(boxes, 4, 2) corners, rear left first, in the order in which walls run left to right when seen from outside."""
    yaw = boxes["yaw"]
    ahead, right = np.array([np.cos(yaw), np.sin(yaw)]) * half_length, polylines.rightward(yaw).T * half_width
    corners = np.array([-ahead - right, -ahead + right, ahead + right, ahead - right])
    return (corners + np.array([boxes["x"], boxes["y"]])).transpose(2, 0, 1)


def _panel(
    left: np.ndarray, right: np.ndarray, bottom_m: float, top_m: float, texture: int, label: int, flags: int,
    tile_m: tuple[float, float] = (math.inf, math.inf), signal: int = -1,
) -> tuple:  # fmt: skip
    repeats = [
        max(round(size / tile), 1)
        for size, tile in zip((math.dist(left, right), top_m - bottom_m), tile_m, strict=True)
    ]
    return (*left, top_m), (*(right - left), 0), (0, 0, bottom_m - top_m), repeats, texture, label, flags, signal


def _prop_faces(prop: np.void, corners: np.ndarray, style: Style) -> list[tuple]:
    x, y, yaw, _, half_width, height, kind, look = prop.item()
    middle = np.array([x, y])
    if kind == Kind.BUILDING:
        bands = [(0, STOREY_M, textures.SHOPFRONT, 6.0), (STOREY_M, height, textures.FACADE, 3.0)]
        return [
            _panel(
                corners[side],
                corners[(side + 1) % 4],
                low,
                high,
                texture + look,
                BUILDING,
                ONE_SIDED,
                (bay_m, STOREY_M),
            )
            for side in range(4)
            for low, high, texture, bay_m in bands
            if high > low
        ]
    if kind == Kind.FENCE:
        return [_panel(corners[1], corners[2], 0, height, textures.FENCE, FENCE, CUTOUT, (2.0, math.inf))]
    if kind == Kind.WALL:
        return [_panel(corners[1], corners[2], 0, height, textures.WALL, WALL, 0, (2.0, math.inf))]
    reach = np.array([height * _TREE_WIDTH_SHARE / 2 if kind == Kind.TREE else half_width, 0])
    if kind == Kind.TREE:
        tree = models.TREE + (look + style.seed) % models.TREES if style.seed else textures.TREE + look
        return [_panel(middle - reach, middle + reach, 0, height, tree, VEGETATION, CUTOUT | BILLBOARD)]
    if kind == Kind.CLUTTER:
        return [_panel(middle - reach, middle + reach, 0, height, models.CLUTTER + look, OTHER, CUTOUT | BILLBOARD)]
    faces = [_panel(middle - reach, middle + reach, 0, height, textures.POLE, POLE, BILLBOARD)]
    if kind == Kind.LAMP:
        faces.append(
            _panel(middle, middle - 1.8 * polylines.rightward(yaw), height - 0.16, height, textures.POLE, POLE, 0)
        )
    return faces


def _head_faces(index: int, corners: np.ndarray, heights: tuple[float, float]) -> list[tuple]:
    housing = [
        _panel(corners[side], corners[(side + 1) % 4], *heights, textures.HOUSING, SIGN, ONE_SIDED)
        for side in (1, 2, 3)
    ]
    return [_panel(corners[0], corners[1], *heights, textures.SIGNAL, SIGN, ONE_SIDED | GLOWS, signal=index), *housing]


def _light_faces(town: Town, style: Style) -> Iterator[tuple]:
    signals, (lowest_m, height_m, width_m) = signals_of(town, style.pole_shift_m), style.signal_m
    for index, (light, pole, places) in enumerate(zip(town.lights, signals.light_poles, signals.heads, strict=True)):
        scale, heads = _OVERHEAD_SCALE if light["is_overhead"] else 1, np.full(len(places), light)
        heads["x"], heads["y"] = places.T
        bottom_m = MAST_M - 0.15 - scale * height_m if light["is_overhead"] else lowest_m
        for corners in _footprints(heads, 0.16, scale * width_m / 2):
            yield from _head_faces(index, corners, (bottom_m, bottom_m + scale * height_m))
        if light["is_overhead"]:
            line = np.vstack([places, pole]) if np.isfinite(pole).all() else places
            order = (line @ polylines.rightward(float(light["yaw"]))).argsort()
            yield _panel(line[order[0]], line[order[-1]], MAST_M - 0.18, MAST_M, textures.POLE, POLE, 0)


def _sign_faces(town: Town, style: Style) -> Iterator[tuple]:
    signals, ends = signals_of(town, style.pole_shift_m), town.points[town.lanes["last"]]
    for lane, pole in zip(signals.signed_lanes, signals.sign_poles, strict=True):
        for back, way in enumerate((1, -1)) if np.isfinite(pole).all() else ():
            half, texture = (
                way * _SIGN_M / 2 * polylines.rightward(ends[lane, 2]),
                models.SIGN + 2 * town.lanes["sign"][lane],
            )
            yield _panel(
                pole - half, pole + half, SIGN_POLE_M, SIGN_POLE_M + _SIGN_M, texture + back, SIGN, CUTOUT | ONE_SIDED
            )


def _paint(end: np.ndarray, ahead_m: float, right_m: float, length_m: float, width_m: float) -> tuple:
    """A white bar on the road, whose middle is so far from this pose."""
    ahead, right = np.array([math.cos(end[2]), math.sin(end[2])]), polylines.rightward(end[2])
    corner = end[:2] + (ahead_m + length_m / 2) * ahead + (right_m - width_m / 2) * right
    return (*corner, 0.004), (*width_m * right, 0), (*-length_m * ahead, 0), (1, 1), models.PAINT, ROAD_LINE, 0, -1


def _paint_faces(town: Town, style: Style) -> Iterator[tuple]:
    """The lines at which cars stop. The wide variety adds crossings, and arrows or letters in the lanes."""
    random, streets = np.random.default_rng(style.seed), town.lanes[town.lanes["junction"] < 0]
    crossing_share = 0.6 if style.seed else 0.0
    has_crossing = random.random((len(town.junctions) + 1, 4)) < crossing_share
    stripe_m, from_m, length_m = random.uniform([0.3, 0.5, 2], [0.6, 4, 3.5])
    for lane in streets:
        start, end = town.points[[lane["first"], lane["last"]]]
        if style.has_stop_lines and (lane["light"] >= 0 or lane["sign"] == STOP_SIGN):
            yield _paint(end, -_STOP_LINE_M / 2, 0, _STOP_LINE_M, lane["width"])
        for pose, way in ((start, -1), (end, 1)) if style.seed and len(town.junctions) else ():
            junction = np.hypot(town.junctions["x"] - pose[0], town.junctions["y"] - pose[1]).argmin()
            if has_crossing[junction, round(pose[2] / (math.pi / 2) + 1 - way) % 4]:
                for share in (-1 / 3, 0, 1 / 3):
                    yield _paint(pose, way * (from_m + length_m / 2), share * lane["width"], length_m, stripe_m)
        for _ in range(random.poisson(lane["length"] / 50) if style.seed else 0):
            pose = town.points[random.integers(lane["first"], lane["last"])]
            for place in random.uniform([-1, -0.6, 0.4, 0.15], [1, 0.6, 3, 0.7], (3, 4)):
                yield _paint(pose, *place)


def static_faces(town: Town, props: np.ndarray, style: Style) -> np.ndarray:
    """An array of FACE. Those with holes come last: testing holes is slow, and what is hidden by then is spared it."""
    footprints = _footprints(props, props["half_length"], props["half_width"])
    listed = [
        face for prop, corners in zip(props, footprints, strict=True) for face in _prop_faces(prop, corners, style)
    ]
    faces = np.array([*listed, *_light_faces(town, style), *_sign_faces(town, style), *_paint_faces(town, style)], FACE)
    return faces[np.argsort(faces["flags"] & CUTOUT, kind="stable")]


@functools.lru_cache(maxsize=2)
def _gaps_in_crowns(rows: int, columns: int) -> np.ndarray:
    tile = smooth_noise(np.random.default_rng(3), 256, 256, 5) > 0.8
    return np.tile(tile, (rows // 256 + 1, columns // 256 + 1))[:rows, :columns].copy()


def cast_shadows(ground: Ground, props: np.ndarray, sun_turn: float, sun_altitude_deg: float) -> np.ndarray:
    """(BLUR_LEVELS, rows, columns) uint8 of the ground in shade, each level twice as blurred as the last."""
    to_sun = direction_to_sun(sun_altitude_deg, sun_turn)
    per_metre_up = -to_sun[:2] / to_sun[2]
    rows, columns = (round(size * CELL_M / SHADOW_CELL_M) for size in ground.flow.shape)
    solid, foliage = np.zeros((2, rows, columns), np.uint8)

    def swept(outlines: np.ndarray, low_m: np.ndarray, high_m: np.ndarray) -> np.ndarray:
        """In sixteenths of a cell."""
        ends = np.concatenate([outlines + per_metre_up * up_m[:, None, None] for up_m in (low_m, high_m)], axis=1)
        return np.ascontiguousarray(np.rint((ends - ground.corner) / SHADOW_CELL_M * 16), np.int32)

    heights, places = props["height"], np.column_stack([props["x"], props["y"]])
    tops = heights * np.where(props["kind"] == Kind.TREE, 0.4, 1)
    bodies = swept(_footprints(props, props["half_length"], props["half_width"]), 0 * tops, tops)
    circles = polylines.rightward(np.linspace(0, 2 * np.pi, 12)) * heights[:, None, None] * _TREE_WIDTH_SHARE * 0.42
    crowns = swept(places[:, None] + circles, 0.5 * heights, 0.75 * heights)
    for kind, body, crown in zip(props["kind"].tolist(), bodies, crowns, strict=True):
        target, darkness = (solid, 255) if kind in (Kind.BUILDING, Kind.WALL, Kind.TREE) else (foliage, 110)
        cv2.fillConvexPoly(target, cv2.convexHull(body), darkness, shift=4)
        if kind == Kind.TREE:
            cv2.fillConvexPoly(foliage, cv2.convexHull(crown), 255, shift=4)
    np.putmask(foliage, _gaps_in_crowns(rows, columns) & (foliage == 255), 40)
    levels = np.empty((BLUR_LEVELS, rows, columns), np.uint8)
    cv2.GaussianBlur(np.maximum(solid, foliage), (3, 3), 0, levels[0])
    for level in range(1, BLUR_LEVELS):
        cv2.blur(levels[level - 1], (2 ** (level + 1) - 1,) * 2, levels[level])
    return levels
