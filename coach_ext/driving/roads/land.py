"""The ground round a car. That of a small town is one piece, and that of a large map moves along with the car."""

import functools
import io
import itertools
from typing import NamedTuple

import numpy as np

from coach_ext.core.user_state import cached_bytes
from coach_ext.driving.roads.ground import (
    CELL_M,
    FARTHEST_EDGE_M,
    PATCHES,
    Ground,
    Painter,
    bare_ground,
    build_ground,
)
from coach_ext.driving.roads.large_maps import CachedMap, District
from coach_ext.driving.roads.town import Town

#: The column and the row of the tile in the middle of the ground that is in use.
Window = tuple[int, int]
WHOLE_TOWN = (0, 0)

_TILE_M = 100.0
_TILE_CELLS = round(_TILE_M / CELL_M)
#: A window has so many tiles on each side of its middle one.
_WINDOW_REACH = 2
#: It moves on when the car is this far from its middle, so that a car on a tile's border does not shuttle it.
_LEAVING_M = 75.0
#: A tile is painted from the lanes this near to it: those that bear on its distances, and on their levels.
_LANE_REACH_M = 50.0
#: Stored tiles are rounded to this many steps in a metre or a radian, so that they compress well.
_STORED_STEPS = 128
_KEPT_WINDOWS = 4


class Parcel(NamedTuple):
    """A piece of ground that gets its scenery by itself."""

    ground: Ground
    #: What tells it from the town's other parcels.
    seed: tuple[int, ...]


class Land:
    """The ground of a town that is built whole."""

    #: Whether its roads end within it.
    is_bounded = True

    def __init__(self, town: Town) -> None:
        self.town = town

    def window_at(self, x: float, y: float, present: Window | None = None) -> Window:
        """Return the window for a car at a place. It keeps the `present` one for as long as that serves."""
        return WHOLE_TOWN

    def ground(self, window: Window, level: int = 0) -> Ground:
        """Return a window's ground, which is shared. `build_ground` explains the level."""
        return build_ground(self.town, level)

    def parcels(self, window: Window) -> list[Parcel]:
        """Return the parcels that make up a window. One that is in several windows is the same in each."""
        return [Parcel(self.ground(window), ())]


class _TiledLand(Land):
    """The ground of a large map, in tiles that are painted at their first use, and kept on disk."""

    is_bounded = False
    town: District

    def window_at(self, x: float, y: float, present: Window | None = None) -> Window:
        if present and np.abs(_middle_of(present) - (x, y)).max() <= _LEAVING_M:
            return present
        return int(x // _TILE_M), int(y // _TILE_M)

    def ground(self, window: Window, level: int = 0) -> Ground:
        hidden = self.town.points[self.town.roads.overpass_levels == -level, :2] if level else np.empty((0, 2))
        reach_m = _TILE_M / 2 + FARTHEST_EDGE_M
        # Only the tiles at an overpass differ between the levels.
        levels = tuple(
            level if (np.abs(hidden - _middle_of(tile)).max(axis=1) < reach_m).any() else 0
            for tile in _tiles_in(window)
        )
        return _stitched(self.town.whole, window, levels)

    def parcels(self, window: Window) -> list[Parcel]:
        ground = self.ground(window)
        return [Parcel(_part(ground, tile), (tile[0] % 2**16, tile[1] % 2**16)) for tile in _tiles_in(window)]


def land_of(town: Town) -> Land:
    return _TiledLand(town) if isinstance(town, District) else Land(town)


def _middle_of(tile: Window) -> np.ndarray:
    return (np.array(tile) + 0.5) * _TILE_M


def _tiles_in(window: Window) -> list[Window]:
    offsets = range(-_WINDOW_REACH, _WINDOW_REACH + 1)
    return [(window[0] + column, window[1] + row) for column, row in itertools.product(offsets, offsets)]


def _part(ground: Ground, tile: Window) -> Ground:
    """Return one tile of a window's ground."""
    left, top = np.rint((np.array(tile) * _TILE_M - ground.corner) / CELL_M).astype(int)
    return ground.part(top, left, _TILE_CELLS)


class _WindowPainter:
    """Paints those tiles of a window that the cache lacks. It reads the map only if there are any."""

    def __init__(self, whole: CachedMap, window: Window) -> None:
        self._whole = whole
        self._window = window
        self._painter_of = functools.cache(self._new_painter)

    @functools.cached_property
    def _town(self) -> Town | None:
        reach_m = (_WINDOW_REACH + 0.5) * _TILE_M + _LANE_REACH_M
        lanes = self._whole.lanes_near(_middle_of(self._window)[None], reach_m)
        return Town(self._whole.name, lanes) if lanes else None

    def _new_painter(self, town: Town, level: int) -> Painter:
        is_shown = np.ones(len(town.points), bool)
        if level:
            is_shown = ~town.levels.is_at_overpass | (town.levels.level == level)
        return Painter(town, is_shown)

    def stored_tile(self, tile: Window, level: int) -> bytes:
        ground = bare_ground(np.array(tile) * _TILE_M, _TILE_CELLS, _TILE_CELLS)
        if self._town:
            self._painter_of(self._town, level).paint_near(ground, self._town.points[:, :2])
        stored = io.BytesIO()
        np.savez_compressed(
            stored,
            surface=_rounded(np.moveaxis(ground.surface[..., :PATCHES], 2, 0)),
            flow=_rounded(ground.flow),
            heights_m=_rounded(ground.heights_m),
            markings=ground.markings,
        )
        return stored.getvalue()


def _rounded(values: np.ndarray) -> np.ndarray:
    return np.ascontiguousarray(np.rint(values * _STORED_STEPS) / _STORED_STEPS)


def _load_into(tile: Ground, stored: bytes) -> None:
    with np.load(io.BytesIO(stored)) as arrays:
        tile.surface[..., :PATCHES] = np.moveaxis(arrays["surface"], 0, 2)
        tile.flow[:] = arrays["flow"]
        tile.heights_m[:] = arrays["heights_m"]
        tile.markings[:] = arrays["markings"]


@functools.lru_cache(_KEPT_WINDOWS)
def _stitched(whole: CachedMap, window: Window, levels: tuple[int, ...]) -> Ground:
    """Return a window's ground. `levels` has the level of each of its tiles."""
    # Beyond a map its edge continues, so a road must not reach that. A rim of one cell stays bare.
    cells = (2 * _WINDOW_REACH + 1) * _TILE_CELLS + 2
    corner = (np.array(window) - _WINDOW_REACH) * _TILE_M - CELL_M
    ground = bare_ground(corner, cells, cells, noise_cells=_TILE_CELLS)
    painter = _WindowPainter(whole, window)
    for tile, level in zip(_tiles_in(window), levels, strict=True):
        path = whole.folder / f"ground-{tile[0]}-{tile[1]}-{level}.npz"
        paint = functools.partial(painter.stored_tile, tile, level)
        cached_bytes(path, paint, functools.partial(_load_into, _part(ground, tile)))
    return ground
