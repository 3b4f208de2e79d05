"""The types of actor that a client can spawn, and their attributes."""

import functools
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from coach_ext.carla.server09.wire import ATTRIBUTE_TYPES, CallError, Dialect
from coach_ext.driving.bodies import Body, bodies

#: Scenarios park cars as this prop, and name the car in its `mesh_path`.
MESH = "static.prop.mesh"
_CARS_BY_MESH = {
    "Charger": "vehicle.dodge.charger_2020",
    "FordCrown": "vehicle.ford.crown",
    "Lincoln": "vehicle.lincoln.mkz_2020",
    "MercedesCCC": "vehicle.mercedes.coupe_2020",
    "Mini2021": "vehicle.mini.cooper_s_2021",
    "NissanPatrol2021": "vehicle.nissan.patrol_2021",
    "TeslaM3": "vehicle.tesla.model3",
    "VolkswagenT2": "vehicle.volkswagen.t2_2021",
}
_PAINTS = ("150,154,160", "170,30,30", "30,60,150", "230,230,226", "36,36,40", "40,110,80")
_TALLEST_CHILD_M = 1.5


class Attribute(NamedTuple):
    #: One of ATTRIBUTE_TYPES.
    type: str
    #: The first is the default.
    recommended: tuple[str, ...]
    is_modifiable: bool = True


@dataclass(frozen=True)
class Blueprint:
    id: str
    attributes: Mapping[str, Attribute] = field(default_factory=dict)
    #: Sensors and controllers have none.
    body: Body | None = None

    def default(self, name: str) -> str:
        return self.attributes[name].recommended[0] if name in self.attributes else ""

    def definition(self, uid: int, dialect: Dialect) -> list[object]:
        attributes = []
        for name, attribute in {"role_name": _text("default"), **self.attributes}.items():
            code = dialect.first_attribute_type + ATTRIBUTE_TYPES.index(attribute.type)
            recommended = attribute.recommended
            attributes.append([name, code, recommended[0], recommended, attribute.is_modifiable, False])
        return [uid, self.id, self.id.replace(".", ","), attributes]


def _text(value: str) -> Attribute:
    return Attribute("text", (value,))


def _fixed(kind: str, value: str) -> Attribute:
    return Attribute(kind, (value,), is_modifiable=False)


def _numbers(**defaults: float) -> dict[str, Attribute]:
    """Each is a whole number if its default is an int."""
    return {name: Attribute(type(default).__name__, (str(default),)) for name, default in defaults.items()}


def _vehicle_attributes(body: Body) -> dict[str, Attribute]:
    has_two_wheels = body.base_type in ("bicycle", "motorcycle")
    return {
        "role_name": Attribute("text", ("autopilot", "scenario", "ego_vehicle")),
        "color": Attribute("colour", _PAINTS),
        "sticky_control": _fixed("bool", "true"),
        "number_of_wheels": _fixed("int", "2" if has_two_wheels else "4"),
        "generation": _fixed("int", body.generation),
        "object_type": _fixed("text", ""),
        "base_type": _fixed("text", body.base_type),
        "special_type": _fixed("text", body.special_type),
        "has_lights": _fixed("bool", body.has_lights),
        "has_dynamic_doors": _fixed("bool", body.has_dynamic_doors),
    }


def _walker_attributes(body: Body) -> dict[str, Attribute]:
    is_child = 2 * body.half_height_m < _TALLEST_CHILD_M
    return {
        "role_name": _text("pedestrian"),
        "is_invincible": Attribute("bool", ("true",)),
        "speed": Attribute("float", ("0.0", "1.1", "2.0") if is_child else ("0.0", "1.7", "4.0")),
        "age": _fixed("text", "child" if is_child else "adult"),
        "generation": _fixed("int", body.generation),
    }


def _bodily_blueprint(body: Body) -> Blueprint:
    attributes = {}
    if body.id.startswith("vehicle."):
        attributes = _vehicle_attributes(body)
    elif body.id.startswith("walker."):
        attributes = _walker_attributes(body)
    return Blueprint(body.id, attributes, body)


_PICTURE = _numbers(image_size_x=800, image_size_y=600, fov=90.0)
#: These change only the looks of CARLA's pictures, and nothing in ours.
_OPTICS = {
    **_numbers(lens_circle_falloff=5.0, lens_circle_multiplier=0.0, lens_k=-1.0, lens_kcube=0.0),
    **_numbers(lens_x_size=0.08, lens_y_size=0.08),
}
_FILM = {
    **_numbers(gamma=2.2, iso=100.0, fstop=1.4, shutter_speed=200.0, exposure_compensation=0.0),
    **_numbers(chromatic_aberration_intensity=0.0, chromatic_aberration_offset=0.0),
    **_numbers(bloom_intensity=0.675, lens_flare_intensity=0.1, motion_blur_intensity=0.45, blur_amount=1.0),
    **_numbers(motion_blur_max_distortion=0.35, motion_blur_min_object_screen_size=0.1),
    "exposure_mode": _text("histogram"),
    "enable_postprocess_effects": Attribute("bool", ("true",)),
}
_LASERS = {
    **_numbers(channels=32, range=10.0, points_per_second=56000, rotation_frequency=10.0),
    **_numbers(upper_fov=10.0, lower_fov=-30.0, horizontal_fov=360.0),
}
_LOSSES = {
    **_numbers(atmosphere_attenuation_rate=0.004, noise_stddev=0.0, noise_seed=0),
    **_numbers(dropoff_general_rate=0.45, dropoff_intensity_limit=0.8, dropoff_zero_intensity=0.4),
}
_GNSS_NOISE = [f"noise_{axis}_{kind}" for axis in ("lat", "lon", "alt") for kind in ("bias", "stddev")]
_IMU_NOISE = [f"noise_{kind}_{axis}" for kind in ("accel_stddev", "gyro_stddev", "gyro_bias") for axis in "xyz"]
#: `sensors.py` says which of these can be spawned. Programs look the others up, even if they then never use them.
_SENSORS = {
    "camera.rgb": _PICTURE | _OPTICS | _FILM,
    "camera.depth": _PICTURE | _OPTICS,
    "camera.semantic_segmentation": _PICTURE | _OPTICS,
    "lidar.ray_cast": _LASERS | _LOSSES,
    "other.radar": _numbers(horizontal_fov=30.0, vertical_fov=30.0, range=100.0, points_per_second=1500, noise_seed=0),
    "other.gnss": _numbers(noise_seed=0, **dict.fromkeys(_GNSS_NOISE, 0.0)),
    "other.imu": _numbers(noise_seed=0, **dict.fromkeys(_IMU_NOISE, 0.0)),
    "other.collision": {},
    "other.lane_invasion": {},
    "other.obstacle": _numbers(distance=5.0, hit_radius=0.5) | {"only_dynamics": Attribute("bool", ("false",))},
    "lidar.ray_cast_semantic": _LASERS,
    **{
        f"camera.{kind}": _PICTURE | _OPTICS
        for kind in ("instance_segmentation", "dvs", "optical_flow", "normals", "cosmos_visualization")
    },
}


@functools.cache
def blueprints() -> dict[str, Blueprint]:
    found = [_bodily_blueprint(body) for body in bodies().values()]
    found.append(Blueprint(MESH, {"mesh_path": _text(""), **_numbers(scale=1.0)}))
    found.append(Blueprint("controller.ai.walker"))
    found += [Blueprint(f"sensor.{name}", own | _numbers(sensor_tick=0.0)) for name, own in _SENSORS.items()]
    return {blueprint.id: blueprint for blueprint in found}


def parked_car(mesh_path: str) -> Body:
    """Return the car that a mesh shows. Raises CallError for any other mesh."""
    for folder, car in _CARS_BY_MESH.items():
        if f"/ParkedVehicles/{folder}/" in mesh_path:
            return bodies()[car]
    raise CallError(f"Of CARLA's meshes, coach serve has only the Leaderboard's parked cars, and not {mesh_path!r}.")
