"""The settings with which a CARLA 0.8 client asks for an episode, and their keys in its INI text."""

from dataclasses import dataclass, field
from typing import Self

from coach_ext.carla.carla08.ini import LONGEST_SHOWN_VALUE, SENSOR_SECTION, IniReader, ini_text
from coach_ext.carla.remote.images import image_kind
from coach_ext.core.driving_spaces import image_space
from coach_ext.core.errors import InputError
from coach_ext.core.spaces import Space, View

_SERVER_SECTION = "CARLA/Server"
_QUALITY_SECTION = "CARLA/QualitySettings"
_LEVEL_SECTION = "CARLA/LevelSettings"

#: By our kind of image, CARLA's name for the post-processing that makes it.
_POST_PROCESSINGS = {"colour": "SceneFinal", "depth": "Depth", "label": "SemanticSegmentation"}
#: By CARLA's post-processing, our kind of image. A client may also ask for colours without any.
_IMAGE_KINDS = {name: kind for kind, name in _POST_PROCESSINGS.items()} | {"None": "colour"}

#: What a client may ask of the built-in simulator.
_MOST_CAMERAS = 16
_LONGEST_SIDE_PIXELS = 4096
_MOST_PIXELS = _LONGEST_SIDE_PIXELS**2
_MOST_ACTORS = 2**31
_LAST_WEATHER = 14

#: CARLA's clients draw seeds of 16 bits, so the vehicles' seed and the pedestrians' together hold one of ours.
_SEED_BASE = 2**16
_NO_SEED = -1


def post_processing(space: Space) -> str:
    """Return CARLA's name for the post-processing of a camera that delivers this space."""
    return _POST_PROCESSINGS[image_kind(space)]


@dataclass(frozen=True)
class Settings:
    """The settings are what a RequestNewEpisode carries."""

    #: By the name of each camera, the space of its whole image.
    cameras: dict[str, Space] = field(default_factory=dict)
    #: One of CARLA 0.8's ids.
    weather: int = 1
    cars: int = 0
    walkers: int = 0
    #: It is None if the client names no seed.
    seed: int | None = None
    quality: str = "Epic"
    #: Whether the server waits for a control before each step.
    synchronous: bool = True
    #: Whether the measurements include the other actors and the traffic lights.
    send_others: bool = True

    def to_ini(self) -> str:
        vehicle_seed, walker_seed = divmod(self.seed or 0, _SEED_BASE)
        sections: dict[str, dict[str, object]] = {
            _SERVER_SECTION: {"SynchronousMode": self.synchronous, "SendNonPlayerAgentsInfo": self.send_others},
            _QUALITY_SECTION: {"QualityLevel": self.quality},
            _LEVEL_SECTION: {
                "NumberOfVehicles": self.cars,
                "NumberOfPedestrians": self.walkers,
                "WeatherId": self.weather,
                "SeedVehicles": vehicle_seed,
                "SeedPedestrians": walker_seed,
                "DisableTwoWheeledVehicles": True,
            },
            SENSOR_SECTION: {"Sensors": ",".join(self.cameras)},
        }
        for name, space in self.cameras.items():
            sections[f"{SENSOR_SECTION}/{name}"] = _camera_section(space)
        return ini_text(sections)

    @classmethod
    def from_ini(cls, text: str) -> Self:
        """Read a client's settings for the built-in simulator, and ignore the keys that this has no use for.

        Raises InputError if they ask for something that the built-in simulator cannot provide.
        """
        ini = IniReader(text)
        cameras = _read_cameras(ini)
        seed = _read_seed(ini)
        weather = ini.whole_number(_LEVEL_SECTION, "WeatherId", default=1, least=-1, most=_LAST_WEATHER)
        return cls(
            cameras=cameras,
            weather=max(weather, 0),  # Both -1 and 0 leave the weather to the map.
            cars=ini.whole_number(_LEVEL_SECTION, "NumberOfVehicles", default=0, least=0, most=_MOST_ACTORS),
            walkers=ini.whole_number(_LEVEL_SECTION, "NumberOfPedestrians", default=0, least=0, most=_MOST_ACTORS),
            seed=seed,
            synchronous=ini.flag(_SERVER_SECTION, "SynchronousMode", default=True),
            send_others=ini.flag(_SERVER_SECTION, "SendNonPlayerAgentsInfo", default=False),
        )


def _camera_section(space: Space) -> dict[str, object]:
    """Return the keys and values that ask for a camera which delivers this space."""
    height, width, _ = space.shape
    view = space.view
    assert view
    return {
        "SensorType": "CAMERA",
        "PostProcessing": post_processing(space),
        "FOV": view.field_of_view_deg,
        "ImageSizeX": width,
        "ImageSizeY": height,
        "PositionX": view.forward_m,
        "PositionY": view.right_m,
        "PositionZ": view.up_m,
        "RotationPitch": view.pitch_deg,
        "RotationRoll": 0,
        "RotationYaw": view.yaw_deg,
    }


def _read_seed(ini: IniReader) -> int | None:
    """Return one seed that is made of the client's two, or None if it names neither."""

    def read(key: str) -> int:
        # A client may write its 32 bits with a sign or without.
        return ini.whole_number(_LEVEL_SECTION, key, default=_NO_SEED, least=-(2**31), most=2**32)

    vehicle_seed = read("SeedVehicles")
    walker_seed = read("SeedPedestrians")
    if vehicle_seed == _NO_SEED and walker_seed == _NO_SEED:
        return None
    return abs(vehicle_seed) * _SEED_BASE + abs(walker_seed)


def _read_cameras(ini: IniReader) -> dict[str, Space]:
    """Return the space of each listed sensor by its name. Raises InputError if they are too many or too large."""
    cameras: dict[str, Space] = {}
    for listed_name in ini.text(SENSOR_SECTION, "Sensors", default="").split(","):
        name = listed_name.strip()
        if name and name not in cameras:
            cameras[name] = _read_camera(ini, name)
        if len(cameras) > _MOST_CAMERAS:
            break
    pixels = sum(space.shape[0] * space.shape[1] for space in cameras.values())
    if len(cameras) > _MOST_CAMERAS or pixels > _MOST_PIXELS:
        raise InputError(f"The limit is {_MOST_CAMERAS} cameras, with {_MOST_PIXELS:,} pixels in all. Ask for less.")
    return cameras


def _read_camera(ini: IniReader, name: str) -> Space:
    """Return the space of the sensor of this name. Raises InputError unless it is a camera that we can render."""
    section = f"{SENSOR_SECTION}/{name}"
    sensor_type = ini.text(section, "SensorType", default="CAMERA")
    kind = _IMAGE_KINDS.get(ini.text(section, "PostProcessing", default="SceneFinal"))
    if sensor_type != "CAMERA" or kind is None:
        raise InputError(
            f"The sensor {name[:LONGEST_SHOWN_VALUE]!r} is not a camera of the kinds {', '.join(_IMAGE_KINDS)}. "
            "Remove it."
        )
    ini.number(section, "RotationRoll", default=0, least=0, most=0)  # A view cannot roll, so any but 0 is refused.
    height = ini.whole_number(section, "ImageSizeY", default=512, least=1, most=_LONGEST_SIDE_PIXELS)
    width = ini.whole_number(section, "ImageSizeX", default=720, least=1, most=_LONGEST_SIDE_PIXELS)
    view = View.centred(
        height,
        width,
        field_of_view_deg=ini.number(section, "FOV", default=90, least=1, most=170),
        forward_m=ini.number(section, "PositionX", default=0.2, least=-100, most=100),
        right_m=ini.number(section, "PositionY", default=0, least=-100, most=100),
        up_m=ini.number(section, "PositionZ", default=1.3, least=0.1, most=200),
        pitch_deg=ini.number(section, "RotationPitch", default=0, least=-90, most=90),
        yaw_deg=ini.number(section, "RotationYaw", default=0, least=-360, most=360),
    )
    return image_space(kind, height, width, view)
