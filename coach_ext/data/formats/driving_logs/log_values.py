"""Reads a driving log's controls, speed, commands, pose and times into our units, and asks where it is in doubt."""

import contextlib
import itertools
import math
import re
import statistics
from collections.abc import Iterable, Iterator

from coach_ext.core import driving_spaces as driving
from coach_ext.core.errors import InputError, unknown_name
from coach_ext.core.text_tables import parse_number, plain_name
from coach_ext.data.formats.common.camera_logs import is_within
from coach_ext.data.formats.common.questions import Questions
from coach_ext.data.formats.common.recording import Options
from coach_ext.data.formats.common.time_stamps import Stamp, parse_stamp, stamp_in
from coach_ext.data.formats.driving_logs.log_roles import column_name
from coach_ext.data.formats.driving_logs.log_table import Log

_NO_VALUE = re.compile(r"-?(nan|inf|infinity|)|#?n/?a|null|none", re.IGNORECASE)
#: Steering that never changes its sign in so many frames is not centred on 0.
_FRAMES_FOR_BOTH_SIGNS = 50
_SPEED_UNITS = {"m/s": "(_m_s|[_dy]mps)$", "km/h": "(_km_h|kmh|kph)$", "mph": "mph$"}
_METRES = {"cm": 0.01, "mm": 0.001, "km": 1000.0, "ft": 0.3048}
#: Our commands by their names and CARLA's, without underscores.
_WORDS = {
    **dict.fromkeys(("follow", "lanefollow", "followlane", "void", "reachgoal"), driving.FOLLOW),
    "left": driving.LEFT,
    "right": driving.RIGHT,
    "straight": driving.STRAIGHT,
    **dict.fromkeys(("changeleft", "changelaneleft"), driving.CHANGE_LEFT),
    **dict.fromkeys(("changeright", "changelaneright"), driving.CHANGE_RIGHT),
}
#: Our commands by the codes of each numbering.
_NUMBERINGS = {
    "from0": {code: code for code in range(len(driving.COMMAND_NAMES))},
    "carla08": driving.CARLA_COMMANDS,
    "carla09": driving.ROAD_OPTION_COMMANDS,
}


def numbers(log: Log, role: str) -> dict[int, float]:
    """Return by line the numbers of a role's column, without those of cells which say that their value is missing."""
    values = {}
    for line, cell in log.cells(role).items():
        try:
            values[line] = parse_number(cell, log.decimal_comma)
        except ValueError:
            if not _NO_VALUE.fullmatch(cell):
                raise InputError(
                    f"{log.place(line)}: {role} is {cell[:40]!r}, not a number. Mend or remove it."
                ) from None
    return values


def _steering_scale(logs: list[Log], options: Options, questions: Questions) -> tuple[float, float]:
    """Return the recorded steering of straight ahead, and how far that of a full right turn is from it."""
    by_place = {log.place(line): value for log in logs for line, value in numbers(log, "steer").items()}
    values = list(by_place.values()) or [0.0]
    centre = options.steering_centre or 0.0
    span = f"{logs[0].path}: the steering runs from {min(values):g} to {max(values):g}"
    has_one_sign = (min(values) >= 0 or max(values) <= 0) and statistics.median(values) != 0
    is_telling = len(values) >= _FRAMES_FOR_BOTH_SIGNS or max(map(abs, values)) > 1
    if options.steering_centre is None and has_one_sign and is_telling:
        centre = statistics.median_low(statistics.multimode(values))
        questions.ask(f"{span}, so 0 may not be straight ahead. Check --steering-centre.", steering_centre=centre)
    scale = (1.0 if options.full_lock is None else options.full_lock) - centre
    widest = max(abs(value - centre) for value in values)
    if not scale or not is_within(widest / scale, -1, 1) or (options.full_lock is None and abs(centre) > 1):
        lock = centre + (math.ceil(widest) or 1)
        place = max(by_place, key=lambda place: abs(by_place[place] - centre), default="")
        remedy = "Give the value of a full right turn with --full-lock."
        questions.ask(f"{place}: steer is {by_place.get(place, 0):g}, beyond full lock. {remedy}", full_lock=lock)
    return centre, scale


def _pedal_scale(logs: list[Log], options: Options, questions: Questions) -> float:
    """Return the recorded value of a full pedal. Without a brake, a throttle below 0 brakes or reverses."""
    largest = 0.0
    for log, role in itertools.product(logs, ("throttle", "brake")):
        for line, value in numbers(log, role).items():
            if "brake" in log.roles and not is_within(value, 0, math.inf):
                raise InputError(f"{log.place(line)}: {role} is {value:g}, outside 0 to 1. Rescale it.")
            largest = max(largest, abs(value))
    scale = options.full_pedal or 1.0
    if not is_within(largest / scale, -1, 1):
        usual = next((full for full in (100, 255) if full >= largest), math.ceil(largest))
        remedy = "Give the value of a pedal that is pressed all the way with --full-pedal."
        questions.ask(f"{logs[0].path}: a pedal reaches {largest:g}, outside 0 to 1. {remedy}", full_pedal=usual)
    return scale


def controls(
    logs: list[Log], roles: set[str], options: Options, questions: Questions
) -> Iterator[dict[str, dict[int, float]]]:
    """Yield for each log, by role and line, those of its controls that are among `roles`. All logs share the scales."""
    centre, lock = _steering_scale(logs, options, questions)
    full_pedal = _pedal_scale(logs, options, questions)
    for log in logs:
        own = {"steer": {line: (value - centre) / (lock or 1) for line, value in numbers(log, "steer").items()}}
        for role in roles & {"throttle", "brake"}:
            own[role] = {line: value / full_pedal for line, value in numbers(log, role).items()}
        yield own


def speeds(log: Log, options: Options, questions: Questions) -> tuple[dict[int, float], str]:
    """Return by line the speeds in m/s, and a note on the unit. That is the header's, or else the layout's."""
    stated = next((unit for unit, ending in _SPEED_UNITS.items() if re.search(ending, log.title("speed"))), None)
    if not (stated or options.speed_unit or log.is_udacity) and log.title("image") in ("center", "centre"):
        questions.ask(f"{log.path} resembles Udacity's logs, which have mph. Check --speed-unit.", speed_unit="mph")
    factor, note = options.speed_factor(stated or ("mph" if log.is_udacity else "m/s"))
    return {line: factor * value for line, value in numbers(log, "speed").items()}, note


def _numbering(log: Log, codes: Iterable[float], options: Options, questions: Questions) -> dict[int, int]:
    """Return the numbering that --columns names, or the only one that fits, or that makes most codes `follow`."""
    named = (options.columns or {}).get("command", "").partition(":")[2]
    if named in _NUMBERINGS:
        return _NUMBERINGS[named]
    if named:
        raise InputError(f"--columns: {unknown_name('numbering', named, _NUMBERINGS)}")
    known = [int(code) for code in codes if code in range(-1, 7)]
    readings = {name: [each[code] for code in known] for name, each in _NUMBERINGS.items() if each.keys() >= set(known)}
    likely = [name for name in readings if readings[name].count(driving.FOLLOW) > len(known) / 2] or list(readings)
    if known.count(4) > len(known) / 2 and "carla09" not in likely:  # No drive is mostly right turns.
        likely = []
    guess = likely[0] if likely else "carla09"
    if not likely or any(readings[name] != readings[guess] for name in likely):
        doubt = f"{log.path}: it is not clear how the commands {sorted(set(known))} are numbered."
        choices = "`follow` is 0 in from0, 2 in carla08 and 4 in carla09. Check the guess in --columns."
        questions.ask(f"{doubt} {choices}", columns={"command": f"{column_name(log, log.roles['command'])}:{guess}"})
    return _NUMBERINGS[guess]


def commands(log: Log, options: Options, questions: Questions) -> dict[int, int]:
    """Return by line the commands that are known, which a cell may give by name or by code."""
    by_line = {}
    codes = {}
    for line, cell in log.cells("command").items():
        word = re.sub("^(roadoption|turn|go)", "", plain_name(cell).replace("_", ""))
        if word in _WORDS:
            by_line[line] = _WORDS[word]
        with contextlib.suppress(ValueError):
            codes[line] = parse_number(cell, decimal_comma=True)
    numbering = _numbering(log, codes.values(), options, questions)
    return by_line | {line: numbering[int(code)] for line, code in codes.items() if code in numbering}


def stamps(log: Log) -> dict[int, Stamp | None]:
    """Return by line the times in the column of that role, or else in the one that tells most rows apart."""
    if "time" in log.roles:
        return {line: parse_stamp(cell, log.title("time")) for line, cell in log.cells("time").items()}
    columns: list[dict[int, Stamp | None]] = [
        {line: Stamp(number, is_seconds=False) for line, number in log.frame_numbers.items()}
    ]
    for cells in zip(*log.rows.values(), strict=True):
        names = [re.split(r"[/\\]", cell)[-1] for cell in cells]  # A folder's name may hold the time of a whole drive.
        if stamp_in(names[0]):
            columns.insert(0, dict(zip(log.rows, map(stamp_in, names), strict=True)))
    return max(columns, key=lambda column: len(set(column.values())))


def poses(log: Log, options: Options) -> tuple[dict[int, list[float]], str]:
    """Return by line the poses in metres and radians, and a note. Unless they were named, a gap costs all of them."""
    roles = ("x", "y", "yaw_deg" if "yaw_deg" in log.roles else "yaw")
    is_named = any(role in (options.columns or {}) and role in log.roles for role in roles)
    if is_named and not log.roles.keys() >= set(roles):
        raise InputError(f"{log.path}: a pose needs x, y and yaw. Name them with --columns.")
    try:
        x, y, yaw = (numbers(log, role) for role in roles)
    except InputError as error:
        if is_named:
            raise
        return {}, f"no pose is kept, as {error}"
    lines = [line for line in x.keys() & y.keys() & yaw.keys() if abs(x[line]) + abs(y[line]) + abs(yaw[line]) < 1e9]
    if len(lines) < len(log.rows) and not is_named:
        return {}, "no pose is kept, as not every row has x, y and yaw (see --columns)" if x or y or yaw else ""
    x_m, y_m = (_METRES.get(log.title(role).rpartition("_")[2], 1.0) for role in roles[:2])
    stated = re.search(r"(deg|rad)[a-z]*$", f"{log.title(roles[2])}{roles[2].removeprefix('yaw')}")
    is_degrees = stated[1] == "deg" if stated else max(map(abs, yaw.values()), default=0) > math.tau + 0.01
    note = f"the pose has its yaw in {'degrees' if is_degrees else 'radians'}"
    radians = math.pi / 180 if is_degrees else 1.0
    by_line = {line: [x[line] * x_m, y[line] * y_m, yaw[line] * radians] for line in lines}
    return by_line, note if stated else f"{note} (if not, end its header in _deg or _rad)"
