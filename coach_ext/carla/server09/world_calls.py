"""Answers the calls on maps, settings, weather and lights. Each function has the name of its call."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from coach_ext.carla.server09 import maps, wire
from coach_ext.carla.server09.blueprints import blueprints
from coach_ext.carla.server09.lights import STAGES
from coach_ext.carla.server09.server import CALLS, Server, Settings, call
from coach_ext.carla.server09.streams import WORLD_STREAM
from coach_ext.carla.server09.wire import CallError, LackingError
from coach_ext.driving import labels

#: These change only how CARLA looks, or a thing that the client keeps itself.
_WITHOUT_EFFECT = (
    "load_map_layer",
    "unload_map_layer",
    "apply_color_texture_to_objects",
    "apply_float_color_texture_to_objects",
    "draw_debug_shape",
    "clear_debug_shape",
    "clear_debug_string",
    "show_vehicle_debug_telemetry",
    "update_lights_state",
    "update_day_night_cycle",
    "set_annotations_traverse_translucency",
    "set_wheel_steer_direction",
    "set_wheel_pitch_angle",
    "set_bones_transform",
    "blend_pose",
    "get_pose_from_animation",
    "set_actor_autopilot",
    "stop_recorder",
)
_MOST_TRAFFIC_MANAGERS = 256


def _nothing(*_: object) -> None:
    pass


CALLS.update(dict.fromkeys(_WITHOUT_EFFECT, _nothing))


@call
def version(server: Server) -> str:
    return server.dialect.version


@call
def tick_cue(server: Server) -> int:
    """In real time, the frame that the client then waits for comes by itself."""
    return server.tick() if server.settings.is_synchronous else server.frame + 1


@call
def get_episode_info(server: Server) -> list[object]:
    """A client that is loading asks this for its new record, which must have the old number to notice the change."""
    info = [server.episode.number, [server.streams.token(WORLD_STREAM)]]
    server.finish_loading(server.caller)
    return info


@call
def get_sensor_token(server: Server, stream: int) -> list[bytes]:
    server.streams.expect(stream)
    return [server.streams.token(stream)]


@call
def get_episode_settings(server: Server) -> list[object]:
    return server.settings.sent


@call
def set_episode_settings(server: Server, settings: Sequence[Any]) -> int:
    server.settings = Settings.received(settings)
    return server.tick()


@call
def get_weather_parameters(server: Server) -> Sequence[float]:
    return server.weather


@call
def set_weather_parameters(server: Server, weather: Sequence[Any]) -> None:
    server.set_weather(weather)


@call
def get_available_maps(server: Server) -> list[str]:
    return [f"/Game/{maps.path_of(name)}" for name in maps.map_names()]


@call
def copy_opendrive_to_file(server: Server, text: str, mesh_settings: object) -> None:
    server.own_map = maps.own_map(text)


@call
def load_new_episode(server: Server, name: str, resets_settings: bool, layers: int) -> None:
    """A client that reloads the world names no map."""
    if not name:
        served = server.episode.map
    elif name == maps.OWN_MAP and server.own_map:
        served = server.own_map
    else:
        served = maps.carla_map(name)
    server.load(served, resets_settings)


@call
def get_map_info(server: Server) -> list[object]:
    served = server.episode.map
    return [maps.path_of(served.name), served.spawn_points]


@call
def get_map_data(server: Server) -> str:
    return server.episode.map.text


@call
def get_required_files(server: Server, folder: str) -> list[str]:
    return server.episode.map.files_in(folder)


@call
def request_file(server: Server, name: str) -> bytes:
    return server.episode.map.file(name)


@call
def get_actor_definitions(server: Server) -> list[object]:
    return [blueprint.definition(uid, server.dialect) for uid, blueprint in enumerate(blueprints().values(), 1)]


@call
def project_point(server: Server, origin: Sequence[Any], direction: Sequence[Any], reach_m: float) -> list[object]:
    """Return whether a ray meets the ground, and where."""
    x, y, z = wire.vector(origin)
    east, south, up = wire.vector(direction)
    if east or south or up >= 0:
        raise LackingError("project_point in any direction but straight down")
    (height_m,), _ = server.episode.world.surface.under(np.array([[x, y, z]]))
    is_met = bool(0 <= z - height_m <= reach_m)
    return [is_met, [[x, y, float(height_m) if is_met else z], labels.ROAD]]


@call
def query_lights_state(server: Server, client: str) -> list[object]:
    """These would be the lamps of streets and buildings, of which none can be switched."""
    return []


@call
def is_traffic_manager_running(server: Server, port: int) -> bool:
    return port in server.traffic_managers


@call
def get_traffic_manager_running(server: Server, port: int) -> Sequence[object]:
    return server.traffic_managers[port][0] if port in server.traffic_managers else ["", 0]


@call
def add_traffic_manager_running(server: Server, address: Sequence[Any]) -> bool:
    host, port = address
    if port in server.traffic_managers or len(server.traffic_managers) >= _MOST_TRAFFIC_MANAGERS:
        return False
    server.traffic_managers[int(port)] = ([str(host), int(port)], server.caller)
    return True


@call
def destroy_traffic_manager(server: Server, port: int) -> None:
    server.traffic_managers.pop(port, None)


@call
def set_traffic_light_state(server: Server, actor: int, state: int) -> None:
    if state not in range(wire.UNKNOWN + 1):
        raise CallError(f"{state} is no state of a traffic light.")
    signals = server.episode.signals
    signals.lights.states[signals.light_of(actor)] = state


def _set_time(server: Server, actor: int, state: int, seconds: float) -> None:
    signals = server.episode.signals
    controller = signals.lights.controllers[signals.light_of(actor)]
    signals.lights.stages_s[controller, STAGES.index(state)] = float(seconds)


@call
def set_traffic_light_green_time(server: Server, actor: int, seconds: float) -> None:
    _set_time(server, actor, wire.GREEN, seconds)


@call
def set_traffic_light_yellow_time(server: Server, actor: int, seconds: float) -> None:
    _set_time(server, actor, wire.YELLOW, seconds)


@call
def set_traffic_light_red_time(server: Server, actor: int, seconds: float) -> None:
    _set_time(server, actor, wire.RED, seconds)


@call
def freeze_traffic_light(server: Server, actor: int, is_frozen: bool) -> None:
    signals = server.episode.signals
    signals.lights.is_frozen[signals.lights.groups[signals.light_of(actor)]] = bool(is_frozen)


@call
def freeze_all_traffic_lights(server: Server, are_frozen: bool) -> None:
    server.episode.signals.lights.is_frozen[:] = bool(are_frozen)


@call
def reset_traffic_light_group(server: Server, actor: int) -> None:
    signals = server.episode.signals
    signals.lights.reset(signals.lights.groups[signals.light_of(actor)])


@call
def reset_all_traffic_lights(server: Server) -> None:
    server.episode.signals.lights.reset_all()


@call
def get_group_traffic_lights(server: Server, actor: int) -> list[int]:
    signals = server.episode.signals
    return signals.light_ids[signals.lights.group_of(signals.light_of(actor))].tolist()
