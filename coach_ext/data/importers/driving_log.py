"""Reads tables with a picture's path and the controls in each row: Udacity's driving_log.csv, and any other."""

import dataclasses
import itertools
import statistics
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from coach_ext.core import driving_spaces as driving
from coach_ext.core import text_tables as tables
from coach_ext.core.errors import InputError
from coach_ext.core.text_tables import TextRow
from coach_ext.data.importers import camera_logs, log_columns
from coach_ext.data.importers.camera_logs import Frame, Layout, Row, unusable
from coach_ext.data.importers.picture_paths import PictureFinder, is_picture_path
from coach_ext.data.importers.recording import Options, Recording, Tree, UnusableError

NAME = "driving log"
OPTIONS = {"speed_unit", "columns", "full_lock"}
#: A comma is tried late, since the others leave decimal commas inside their cells.
_SEPARATORS = ";\t|, "
_SNIFFED_BYTES, _SNIFFED_ROWS = 2**16, 60
_CAMERAS = dict(zip(("image", "left_image", "right_image"), (driving.CAMERA, *camera_logs.SIDE_CAMERAS), strict=True))
_UDACITY_BOUNDS = ((-1.0, 1.0), (0.0, 1.0), (0.0, 1.0), (0.0, 100.0))
_NO_VALUE = ("", "nan", "na", "n/a", "null", "none", "-", "#n/a")


def _separator(path: Path, text: str) -> str | None:
    """The one under which most rows have a picture's path in a cell of its own."""

    def score(separator: str) -> int:
        try:
            rows = list(itertools.islice(tables.text_rows(path, text[:_SNIFFED_BYTES], separator), _SNIFFED_ROWS))
        except InputError:
            return 0
        return sum(len(cells) > 1 and any(map(is_picture_path, cells)) for _, cells in rows)

    scores = {separator: score(separator) for separator in _SEPARATORS}
    return next((separator for separator, found in scores.items() if found > max(scores.values()) / 2), None)


def find(tree: Tree) -> list[Path]:
    def is_log(path: Path) -> bool:
        with path.open("rb") as file:
            return bool(_separator(path, tables.decode(file.read(_SNIFFED_BYTES))))

    logs = [path for path in tree.named(r".*\.(csv|tsv|txt)") if path.is_file() and is_log(path)]
    for folder, group in itertools.groupby(sorted(logs, key=lambda path: path.parent), lambda path: path.parent):
        if len(names := [path.name for path in group]) > 1:
            raise InputError(
                f"{folder} holds several logs ({', '.join(names)}), which may list the same frames. Give one's path."
            )
    return logs


@dataclass(frozen=True)
class _Log:
    path: Path
    #: By role, the index of its cell.
    places: dict[str, int]
    rows: list[TextRow]
    #: What is wrong with some of the rows, by line.
    flaws: dict[int, str]
    decimal_comma: bool
    usual_speed_unit: str
    is_udacity: bool


def _udacity_cells(path: Path, line: int, cells: list[str], separator: str) -> list[str]:
    """A row as the seven cells of Udacity's layout, or fewer if it lacks some."""
    while cells and not cells[-1]:
        cells = cells[:-1]
    at = [index for index, cell in enumerate(cells) if is_picture_path(cell)]
    if not at:
        return cells
    if len(at) == len(_CAMERAS):  # A comma in a folder's name splits the paths; their ends are enough.
        pictures, numbers = [cells[index] for index in at], cells[at[-1] + 1 :]
    else:
        pictures, numbers = cells[at[0] : at[0] + len(_CAMERAS)], cells[at[0] + len(_CAMERAS) :]
    if separator == "," and len(numbers) > len(_UDACITY_BOUNDS):
        readings = log_columns.rejoined_numbers(numbers, _UDACITY_BOUNDS)
        if len(readings) > 1:
            raise InputError(
                f"{path}, line {line}: its decimal commas can be read as {' '.join(readings[0])} or as "
                f"{' '.join(readings[1])}. Write its numbers with points, or remove the line."
            )
        numbers = readings[0] if readings else numbers
    return pictures + numbers


def _without_empty_columns(header: list[str], rows: list[TextRow]) -> tuple[list[str], list[TextRow]]:
    """Without a header, the two after the first picture's stay: they are those of absent side cameras."""
    used = {index for cells in (header, *(cells for _, cells in rows)) for index, cell in enumerate(cells) if cell}
    for _, cells in [] if header else rows[:1]:
        first = next(index for index, cell in enumerate(cells) if is_picture_path(cell))
        used.update(range(first, first + len(_CAMERAS)))

    def kept(cells: list[str]) -> list[str]:
        return [cell for index, cell in enumerate(cells) if index in used]

    return kept(header), [(line, kept(cells)) for line, cells in rows]


def _read_log(path: Path, options: Options) -> _Log:
    text, columns = tables.read_text(path), options.columns or {}
    separator = _separator(path, text) or ","
    rows = [(line, [cell.strip() for cell in cells]) for line, cells in tables.text_rows(path, text, separator)]
    first = next((index for index, (_, cells) in enumerate(rows) if any(map(is_picture_path, cells))), len(rows))
    wanted = set(map(tables.plain_name, columns.values()))

    def known_cells(cells: list[str]) -> int:
        names = [tables.plain_name(cell) for cell in cells if not cell.isdecimal()]
        return sum(bool(log_columns.role_of(name)) or name in wanted for name in names)

    above = [cells for _, cells in rows[:first] if sum(cell[:1].isalpha() for cell in cells) > 1]
    header = max(reversed(above), key=known_cells, default=[])
    if not known_cells(header) and rows[first:] and len(header) != len(rows[first][1]):
        header = []  # A title.
    # A row between the header and the first picture is data that has lost its picture.
    start = next((index + 1 for index, row in enumerate(rows[:first]) if row[1] is header), first)
    rows = [row for row in rows[start:] if not header or row[1] != header]
    cut_off = tables.ends_in_mid_number(text, rows)
    if not any(column.isdecimal() for column in columns.values()):
        header, rows = _without_empty_columns(header, rows)

    roles = tuple(map(log_columns.role_of, filter(None, header)))
    is_udacity = not columns and (not header or roles == log_columns.UDACITY_ROLES)
    if is_udacity:
        rows = [(line, _udacity_cells(path, line, cells, separator)) for line, cells in rows]
        places = {role: index for index, role in enumerate(log_columns.UDACITY_ROLES)}
        if not header and sum(len(cells) == len(places) for _, cells in rows) < max(len(rows) // 2, 1):
            log_columns.places_of_roles(path, [], {})
    else:
        places = log_columns.places_of_roles(path, header, columns)
    widths = [len(cells) for _, cells in rows] or [0]
    width = len(places) if is_udacity else len(header) or statistics.median_high(widths)
    if max(places.values()) >= width:
        raise InputError(
            f"{path} has {width} columns, so there is no column {max(places.values()) + 1}. Check --columns."
        )
    flaws = {line: "it has too few cells" for line, cells in rows if len(cells) <= max(places.values())}
    if rows and (cut_off or len(rows[-1][1]) < min(width, len(rows[-2:][0][1]))):
        flaws[rows[-1][0]] = "it is cut off"
    for line, cells in rows:
        if any(cells[width:]) and line not in flaws:
            raise InputError(
                f"{path}, line {line}, has more than {width} cells. Mend or remove it; "
                "if its numbers have decimal commas, save the file with semicolons between the cells."
            )
    unit = log_columns.unit_in(header[places["speed"]]) if header and "speed" in places and not is_udacity else None
    looks_udacity = is_udacity or places.keys() >= set(log_columns.UDACITY_ROLES)
    decimal_comma = tables.has_decimal_commas((cell for _, cells in rows for cell in cells), separator)
    return _Log(path, places, rows, flaws, decimal_comma, unit or ("mph" if looks_udacity else "m/s"), is_udacity)


def _number(log: _Log, line: int, role: str, cell: str) -> float:
    if cell.lower() in _NO_VALUE:
        raise UnusableError(f"it has no {role}")
    try:
        percent = cell.endswith("%")
        return tables.parse_number(cell.removesuffix("%"), log.decimal_comma) / (100 if percent else 1)
    except ValueError:
        raise InputError(
            f"{log.path}, line {line}: {role} is {cell[:40]!r}, not a number. Mend or remove it."
        ) from None


def _action(log: _Log, line: int, cells: dict[str, str], options: Options) -> list[float]:
    action, space = [], driving.ACTION_SPACE
    for name, low in zip(space.names, _lows(log), strict=True):
        if name in cells:
            value = _number(log, line, name, cells[name]) / ((options.full_lock or 1) if name == "steer" else 1)
            if not camera_logs.is_within(value, low, 1):
                remedy = "Give the value of a full right turn with --full-lock" if name == "steer" else "Rescale it"
                raise InputError(f"{log.path}, line {line}: {name} is {cells[name]}, outside {low:g} to 1. {remedy}.")
            action.append(value)
    return action


def _lows(log: _Log) -> tuple[float, ...]:
    """Without a brake, a negative throttle brakes or reverses."""
    return driving.ACTION_SPACE.low if "brake" in log.places else (-1.0, -1.0, 0.0)


def _rows(tree: Tree, log: _Log, options: Options) -> Iterator[Row]:
    table = {
        line: {role: cells[index] for role, index in log.places.items()}
        for line, cells in log.rows
        if line not in log.flaws
    }
    finder = PictureFinder(
        tree, log.path, [cells[role] for cells in table.values() for role in cells if role in _CAMERAS]
    )
    spellings = {cells["command"]: line for line, cells in reversed(table.items()) if "command" in cells}
    codes, speed_factor = log_columns.command_codes(log.path, spellings), options.speed_factor(log.usual_speed_unit)[0]
    for line, _ in log.rows:
        cells = table.get(line, {})
        try:
            if line in log.flaws or not is_picture_path(cells["image"]):
                raise UnusableError(log.flaws.get(line, "it names no picture"))
            if "command" in cells and cells["command"] not in codes:
                raise UnusableError(f"unknown command {cells['command'][:20]!r}")
            frame = Frame(
                {
                    camera: finder.path(cells[role])
                    for role, camera in _CAMERAS.items()
                    if is_picture_path(cells.get(role, ""))
                },
                _action(log, line, cells, options),
                _number(log, line, "speed", cells["speed"]) * speed_factor if "speed" in cells else 0.0,
                codes[cells["command"]] if "command" in cells else driving.FOLLOW,
            )
            episode = ", episode ".join([tree.name_of(log.path), *filter(None, [cells.get("episode")])])
            yield Row(log.path, f"line {line}", lambda frame=frame: frame, episode)  # type: ignore[misc]
        except UnusableError as error:
            yield Row(log.path, f"line {line}", unusable(str(error)), "")


def read(tree: Tree, paths: list[Path], options: Options) -> Recording:
    log_columns.check_roles(options.columns or {})
    first, *others = logs = [_read_log(path, options) for path in paths]
    for other in others:
        if (
            other.places.keys() ^ first.places.keys()
        ) - _CAMERAS.keys() or other.usual_speed_unit != first.usual_speed_unit:
            raise InputError(f"{first.path} and {other.path} have different columns. Convert them one by one.")
    if options.speed_unit and "speed" not in first.places:
        raise InputError(f"{first.path} has no speed, so --speed-unit has no use. Name its column with --columns.")
    kept = [index for index, name in enumerate(driving.ACTION_SPACE.names) if name in first.places]
    actions = dataclasses.replace(driving.ACTION_SPACE, low=_lows(first)).select(kept)
    notes = (
        ["the layout is Udacity's"]
        if first.is_udacity
        else [", ".join(f"{role} is column {index + 1}" for role, index in first.places.items())]
    )
    notes += [options.speed_factor(first.usual_speed_unit)[1]] if "speed" in first.places else []
    notes += [] if "command" in first.places else ["every command is follow"]
    rows = [row for log in logs for row in _rows(tree, log, options)]
    return camera_logs.camera_recording(tree, rows, Layout(actions, "speed" in first.places, notes))
