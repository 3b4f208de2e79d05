"""Opens a town by its name or by its OpenDRIVE file."""

import functools
from pathlib import Path

from coach_ext.core.errors import InputError, unknown_name
from coach_ext.core.text_tables import decode
from coach_ext.driving.roads.large_maps import CachedMap, cached_map, district_of
from coach_ext.driving.roads.map_files import LARGE_TOWNS, carla_map_file, map_bytes
from coach_ext.driving.roads.town import BAKED_TOWNS, Town, baked_town
from coach_ext.driving.world import Scene

CARLA_TOWNS = (*BAKED_TOWNS, *LARGE_TOWNS)


def load_town(name_or_path: str | Path) -> Town:
    """Return one of CARLA's towns, or that of a .xodr file. Raises InputError if there is none, or it cannot be used.

    Of a large map it is the centre, whose `along` gives the town round any route.
    """
    name = str(name_or_path)
    if name in BAKED_TOWNS:
        return baked_town(name)
    if name in LARGE_TOWNS:
        path = carla_map_file(name)
    else:
        path = Path(name_or_path).expanduser()
        if path.suffix.lower() != ".xodr":
            raise InputError(f"{unknown_name('town', name, CARLA_TOWNS)} The path of a .xodr file also serves.")
        if not path.is_file():
            raise InputError(f"There is no map at {path}. Check the path.")
        name = path.stem
    return _town_of(cached_map(name, path.resolve(), path.stat().st_mtime_ns))


@functools.cache
def _town_of(source: CachedMap) -> Town:
    if source.is_large:
        return district_of(source, ())
    return Town(source.name, source.content.lanes, origin_deg=source.content.origin_deg, file=source.path)


def town_of_scene(scene: Scene, usual: Town) -> Town:
    """Return the town in which a scene takes place, on a backend that was opened for the `usual` one."""
    town = load_town(scene.town) if scene.town else usual
    return town.along(scene.route.keypoints) if scene.route and not scene.is_confined else town


def opendrive_text(town: Town) -> str:
    """Return the text of a town's map. Raises InputError if it is one of CARLA's, and that is not installed."""
    return _text_of(town.file or carla_map_file(town.name))


@functools.lru_cache(maxsize=1)
def _text_of(path: Path) -> str:
    return decode(map_bytes(path))
