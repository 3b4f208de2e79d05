"""The page of limits, whose figures are read from the constants that enforce them."""

import pkgutil
import typing

from reference.tables import table

_OPENING = """\
# Limits

Input beyond one of these limits is refused at once, with a message that gives the limit. So is work that does not fit
the machine's memory or its free disk space. `python tools/write_reference.py` writes this page."""
_BYTES = "bytes"
#: By section, each limit's subject, its unit, and where in `coach_ext` its constant is.
_LIMITS = {
    "Presets and benchmarks": [
        ("A batch, a layer or an evolution's population", "", "core.annotations:Size"),
        ("The copies of a head or an environment, and the frames of a stack", "", "core.annotations:Few"),
        ("A network", "weights", "networks.layout:_MOST_WEIGHTS"),
        ("A transformer", "tokens", "networks.transformer:_MOST_TOKENS"),
        ("A replay buffer", "steps", "core.annotations:Rows"),
        ("The table of Q-learning", "values", "agents.rl.tabular_q:_MOST_VALUES"),
        ("A camera's height or width", "pixels", "core.annotations:Pixels"),
        ("A driver's sensors in one step, or a policy's state", _BYTES, "core.spaces:LARGEST_FRAME_BYTES"),
        ("The span of a stack", "steps", "policy.spec:_LONGEST_STACK_STEPS"),
        ("A suite of the Leaderboard", "routes", "benchmarks.leaderboard.suites:_MOST_ROUTES"),
        ("One of its routes", "km", "benchmarks.leaderboard.suites:_LONGEST_ROUTE_KM"),
        ("All of its routes", "km", "benchmarks.leaderboard.suites:_LONGEST_SUITE_KM"),
        ("A route's id", "characters", "benchmarks.leaderboard.route_files:_LONGEST_ID"),
        ("A benchmark", "episodes", "benchmarks.folder:MOST_EPISODES"),
        ("A sweep", "trials", "sweep.space:_MOST_TRIALS"),
        ("The vector environment", "cars", "api.gym_fleet:_MOST_CARS"),
    ],
    "Recordings": [
        ("A text file", _BYTES, "core.text_tables:LARGEST_TEXT_BYTES"),
        ("A picture's height or width", "pixels", "data.formats.common.camera_logs:LARGEST_PICTURE_SIDE"),
        ("An HDF5, npz or Parquet file, or a Zarr array", "frames", "data.formats.common.recording:MOST_FILE_FRAMES"),
        ("A frame, or a chunk of Zarr", _BYTES, "core.spaces:LARGEST_FRAME_BYTES"),
        ("A compressed column of RLlib's", _BYTES, "data.formats.rl.rllib:LARGEST_COLUMN_BYTES"),
        ("An archive", "files", "data.formats.common.archives:_MOST_MEMBERS"),
    ],
    "Stored files": [
        ("A checkpoint, unpacked", _BYTES, "policy.saved:_LARGEST_UNPACKED_BYTES"),
        ("A large checkpoint's compression", "times", "policy.saved:_MOST_COMPRESSION"),
        ("A piece of a replay buffer", _BYTES, "data.replay_buffer:_LARGEST_PIECE_BYTES"),
        ("A run's `diagnosis.npz`", _BYTES, "agents.imitation.diagnosis:_LARGEST_BYTES"),
        ("An episode of a benchmark", _BYTES, "benchmarks.folder:_LARGEST_EPISODE_BYTES"),
        ("A JSON document", _BYTES, "core.files:LARGEST_DOCUMENT_BYTES"),
        ("Its nesting", "levels", "core.stored:DEEPEST_JSON"),
    ],
    "The server of CARLA 0.9": [
        ("Connections", "clients", "carla.server09.listener:_MOST_CLIENTS"),
        ("A message", _BYTES, "carla.server09.listener:LARGEST_MESSAGE_BYTES"),
        ("A step", "s", "carla.server09.server:_LONGEST_STEP_S"),
        ("A world", "actors", "carla.server09.episode:MOST_ACTORS"),
        ("Those that send readings", "sensors", "carla.server09.sensors:MOST_SENSORS"),
        ("Their readings together", "values", "carla.server09.sensors:MOST_VALUES"),
    ],
    "The server of CARLA 0.8": [
        ("A message", _BYTES, "carla.carla08.listener:_LARGEST_MESSAGE_BYTES"),
        ("An episode's settings", "cameras", "carla.carla08.settings:_MOST_CAMERAS"),
        ("Their pictures together", "pixels", "carla.carla08.settings:_MOST_PIXELS"),
    ],
}


def _figure(unit: str, place: str) -> str:
    """Return the value of a constant with its unit. Of an annotation with a `Range`, it is the upper bound."""
    limit = pkgutil.resolve_name(f"coach_ext.{place}")
    if typing.get_origin(limit) is typing.Annotated:
        limit = typing.get_args(limit)[1].high
    if unit != _BYTES:
        return f"{limit:,.0f} {unit}".strip()
    return f"{limit >> 30} GB" if limit >> 30 else f"{limit >> 20} MB"


def page() -> str:
    """Return the text of limits.md."""
    paragraphs = [_OPENING]
    for title, limits in _LIMITS.items():
        rows = [[subject, _figure(unit, place)] for subject, unit, place in limits]
        paragraphs += [f"## {title}", table(["What", "At most"], rows)]
    return "\n\n".join(paragraphs) + "\n"
