"""The maps that the server can load, and the files that clients fetch for each."""

import functools
import hashlib
import tempfile
from pathlib import Path

import numpy as np

from coach_ext.carla.server09.navigation import navigation_mesh
from coach_ext.carla.server09.survey import cache_of, survey_of
from coach_ext.carla.server09.wire import CallError, Transform
from coach_ext.core.errors import unknown_name
from coach_ext.core.user_state import cache_folder, cached_bytes
from coach_ext.driving.roads.ground import build_ground
from coach_ext.driving.roads.large_maps import District
from coach_ext.driving.roads.loading import CARLA_TOWNS, load_town, opendrive_text
from coach_ext.driving.roads.map_files import LARGE_TOWNS, carla_map_file
from coach_ext.driving.roads.opendrive_file import MapFile
from coach_ext.driving.roads.town import BAKED_TOWNS, Town
from coach_ext.simulator.open_world.surface import Surface
from coach_ext.simulator.walkers import build_pavements

#: The name under which a client loads the OpenDRIVE text that it has sent.
OWN_MAP = "OpenDriveMap"
_FOLDER = "Carla/Maps"
#: A layered map has the same roads.
_LAYERED = "_Opt"
#: As in CARLA, a spawn point is this far above the road.
_DROP_M = 0.3


def map_names() -> list[str]:
    return [*CARLA_TOWNS, *(name + _LAYERED for name in BAKED_TOWNS)]


def path_of(name: str) -> str:
    """Return a map's name as CARLA gives it."""
    return f"{_FOLDER}/{name}/{name}" if name in LARGE_TOWNS else f"{_FOLDER}/{name}"


class ServedMap:
    def __init__(self, name: str, town: Town) -> None:
        self.name = name
        self.town = town
        self._file = town.file or carla_map_file(town.name)
        self._cache = cache_of(self._file)
        self.survey = survey_of(self._file)
        self.surface = Surface(self.survey.lane_points)
        #: By the name that a client has been told, the content of a file.
        self._offered: dict[str, bytes] = {}

    @property
    def text(self) -> str:
        return opendrive_text(self.town)

    @functools.cached_property
    def spawn_points(self) -> list[object]:
        return [
            Transform(x, y, z + _DROP_M, np.degrees(pitch).item(), np.degrees(yaw).item()).sent
            for x, y, z, yaw, pitch in self.survey.spawn_points.tolist()
        ]

    def files_in(self, folder: str) -> list[str]:
        """Return the names of the files that a client needs for the walkers ("Nav") or the traffic manager ("TM").

        A client keeps them by their names, beside those of real CARLA, so each is named by its content.
        """
        is_large = isinstance(self.town, District)
        content = b""
        if folder == "Nav" and not is_large:
            content = self._navigation_mesh
        elif folder == "TM" and is_large:
            content = self._traffic_map
        if not content:
            return []
        name = f"coach-ext/{folder}/{hashlib.sha256(content).hexdigest()[:24]}.bin"
        self._offered[name] = content
        return [name]

    def file(self, name: str) -> bytes:
        if name not in self._offered:
            raise CallError(f"{self.name} has no file {name!r}.")
        return self._offered[name]

    @functools.cached_property
    def _navigation_mesh(self) -> bytes:
        def make() -> bytes:
            return navigation_mesh(build_pavements(self.town, build_ground(self.town)), self.surface)

        return cached_bytes(self._cache / f"navigation-{self.town.digest[:16]}.bin", make, bytes)

    @functools.cached_property
    def _traffic_map(self) -> bytes:
        """Without it, each client's traffic manager would work a large map out for itself, at every load."""

        def make() -> bytes:
            with tempfile.TemporaryDirectory() as folder:
                path = Path(folder, "map.bin")
                MapFile(self._file).road_map.cook_in_memory_map(str(path))
                return path.read_bytes()

        return cached_bytes(self._cache / "traffic.bin", make, bytes)


@functools.lru_cache(maxsize=2)
def carla_map(path: str) -> ServedMap:
    """Return one of CARLA's maps, by its name or its path. Raises CallError, or InputError if it is not installed."""
    name = path.rpartition("/")[2]
    if name not in map_names():
        raise CallError(f"map not found: {unknown_name('map', name, map_names())}")
    return ServedMap(name, load_town(name.removesuffix(_LAYERED)))


def own_map(text: str) -> ServedMap:
    """Return the map of an OpenDRIVE text. Raises InputError if it cannot be used."""
    content = text.encode()
    path = cache_folder() / "server" / hashlib.sha256(content).hexdigest()[:24] / f"{OWN_MAP}.xodr"
    cached_bytes(path, lambda: content, bytes)
    return ServedMap(OWN_MAP, load_town(path))
