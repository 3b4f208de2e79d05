"""The INI text with which a 0.8 client asks for an episode."""

import configparser
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Self

from coach_ext.core.driving_spaces import image_space
from coach_ext.core.errors import InputError
from coach_ext.core.spaces import Space, View

_POST_PROCESSING = {"colour": "SceneFinal", "depth": "Depth", "label": "SemanticSegmentation"}
_SERVER, _QUALITY, _LEVEL, _SENSOR = (
    f"CARLA/{name}" for name in ("Server", "QualitySettings", "LevelSettings", "Sensor")
)
_MOST_CAMERAS, _MOST_PIXELS = 16, 4096 * 4096
#: CARLA's clients draw seeds of 16 bits, so the two of them hold one of ours.
_SEED_BASE = 2**16


def post_processing(space: Space) -> str:
    return _POST_PROCESSING[space.names[0] if space.names else "colour"]


@dataclass(frozen=True)
class Settings:
    cameras: dict[str, Space] = field(default_factory=dict)
    weather: int = 1
    cars: int = 0
    walkers: int = 0
    #: None if the client names no seed.
    seed: int | None = None
    quality: str = "Epic"
    synchronous: bool = True
    send_others: bool = True

    def to_ini(self) -> str:
        vehicle_seed, walker_seed = divmod(self.seed or 0, _SEED_BASE)
        sections: dict[str, dict[str, Any]] = {
            _SERVER: {"SynchronousMode": self.synchronous, "SendNonPlayerAgentsInfo": self.send_others},
            _QUALITY: {"QualityLevel": self.quality},
            _LEVEL: {
                "NumberOfVehicles": self.cars,
                "NumberOfPedestrians": self.walkers,
                "WeatherId": self.weather,
                "SeedVehicles": vehicle_seed,
                "SeedPedestrians": walker_seed,
                "DisableTwoWheeledVehicles": True,
            },
            _SENSOR: {"Sensors": ",".join(self.cameras)},
        }
        for name, space in self.cameras.items():
            assert space.view
            sections[f"{_SENSOR}/{name}"] = {
                "SensorType": "CAMERA",
                "PostProcessing": post_processing(space),
                "FOV": space.view.field_of_view_deg,
                "ImageSizeX": space.shape[1],
                "ImageSizeY": space.shape[0],
                "PositionX": space.view.forward_m,
                "PositionY": space.view.right_m,
                "PositionZ": space.view.up_m,
                "RotationPitch": space.view.pitch_deg,
                "RotationRoll": 0,
                "RotationYaw": space.view.yaw_deg,
            }
        return "".join(
            f"[{name}]\n" + "".join(f"{key}={value}\n" for key, value in values.items()) + "\n"
            for name, values in sections.items()
        )

    @classmethod
    def from_ini(cls, text: str) -> Self:
        """Raises InputError for what the built-in simulator cannot provide. Keys that it has no use for are ignored."""
        ini = _Ini(text)
        names = list(
            dict.fromkeys(name.strip() for name in ini.text(_SENSOR, "Sensors", "").split(",") if name.strip())
        )
        cameras = {name: _camera(ini, name) for name in names[: _MOST_CAMERAS + 1]}
        if (
            len(names) > _MOST_CAMERAS
            or sum(space.shape[0] * space.shape[1] for space in cameras.values()) > _MOST_PIXELS
        ):
            raise InputError(
                f"The limit is {_MOST_CAMERAS} cameras, with {_MOST_PIXELS:,} pixels in all. Ask for less."
            )
        seeds = [ini.number(_LEVEL, key, -1, -(2**31), 2**32, int) for key in ("SeedVehicles", "SeedPedestrians")]
        return cls(
            cameras,
            max(ini.number(_LEVEL, "WeatherId", 1, -1, 14, int), 0),
            ini.number(_LEVEL, "NumberOfVehicles", 0, 0, 2**31, int),
            ini.number(_LEVEL, "NumberOfPedestrians", 0, 0, 2**31, int),
            None if seeds == [-1, -1] else abs(seeds[0]) * _SEED_BASE + abs(seeds[1]),
            synchronous=ini.flag(_SERVER, "SynchronousMode", True),
            send_others=ini.flag(_SERVER, "SendNonPlayerAgentsInfo", False),
        )


class _Ini:
    def __init__(self, text: str) -> None:
        self._parser = configparser.ConfigParser(strict=False, interpolation=None, inline_comment_prefixes=(";",))
        try:
            self._parser.read_file(line.strip() for line in text.removeprefix("\ufeff").splitlines())
        except configparser.Error as error:
            raise InputError(f"The settings are not INI text: {error.message.splitlines()[0][:200]}") from None

    def text(self, section: str, key: str, default: str) -> str:
        # A sensor inherits from the sections above it: CARLA/Sensor/a/b, then CARLA/Sensor/a, then CARLA/Sensor.
        while section.startswith(f"{_SENSOR}/") and not self._parser.has_option(section, key):
            section = section.rpartition("/")[0]
        return self._parser.get(section, key, fallback=default).strip('"')

    def flag(self, section: str, key: str, default: bool) -> bool:
        value = self.text(section, key, str(default))
        if value.lower() not in self._parser.BOOLEAN_STATES:
            raise InputError(f"{key} is {value[:40]!r}. Use True or False.")
        return self._parser.BOOLEAN_STATES[value.lower()]

    def number(
        self, section: str, key: str, default: float, least: float, most: float, kind: Callable[[float], Any] = float
    ) -> Any:
        value = self.text(section, key, str(default))
        try:
            if least <= float(value) <= most:
                return kind(float(value))
        except ValueError:
            pass
        allowed = f"a number from {least} to {most}" if least < most else str(least)
        raise InputError(f"{key} in [{section[:80]}] is {value[:40]!r}. The built-in simulator needs {allowed}.")


def _camera(ini: _Ini, name: str) -> Space:
    section, kinds = f"{_SENSOR}/{name}", {text: kind for kind, text in _POST_PROCESSING.items()} | {"None": "colour"}
    sensor, effect = ini.text(section, "SensorType", "CAMERA"), ini.text(section, "PostProcessing", "SceneFinal")
    if sensor != "CAMERA" or effect not in kinds:
        raise InputError(f"The sensor {name[:40]!r} is not a camera of the kinds {', '.join(kinds)}. Remove it.")
    ini.number(section, "RotationRoll", 0, 0, 0)
    height, width = (
        ini.number(section, "ImageSizeY", 512, 1, 4096, int),
        ini.number(section, "ImageSizeX", 720, 1, 4096, int),
    )
    view = View.centred(
        height,
        width,
        ini.number(section, "FOV", 90, 1, 170),
        forward_m=ini.number(section, "PositionX", 0.2, -100, 100),
        right_m=ini.number(section, "PositionY", 0, -100, 100),
        up_m=ini.number(section, "PositionZ", 1.3, 0.1, 200),
        pitch_deg=ini.number(section, "RotationPitch", 0, -90, 90),
        yaw_deg=ini.number(section, "RotationYaw", 0, -360, 360),
    )
    return image_space(kinds[effect], height, width, view)
