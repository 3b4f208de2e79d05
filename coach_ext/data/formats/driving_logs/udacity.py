"""The table and the car of Udacity's simulator. Its figures are from udacity/self-driving-car-sim, in Car.prefab."""

import dataclasses
import itertools
import re
from collections.abc import Iterable

from coach_ext.core.camera import Camera
from coach_ext.core.driving_spaces import CAMERA
from coach_ext.core.text_tables import Rows, plain_name
from coach_ext.core.vehicle import Vehicle
from coach_ext.data.formats.common.picture_paths import is_picture_path
from coach_ext.data.formats.common.recording import Recording

#: The simulator writes no header, and its users add this one. Many call the brake "reverse".
HEADER = ["center", "left", "right", "steering", "throttle", "brake", "speed"]
_USERS_HEADER = re.compile(r"cent(er|re)\w* left\w* right\w* steer\w* throttle (brake|reverse) speed\w*")
#: Its four numbers within their bounds, as it writes them: with no needless zero, and small ones with an exponent.
_NUMBERS = re.compile(
    r"-?{share} {share} {share} ([1-4]?\d(\.\d*[1-9])?|{small})".format(
        share=r"(0|1|0\.\d*[1-9]|[1-9](\.\d*[1-9])?[eE]-\d+)", small=r"[1-9](\.\d*[1-9])?[eE]-\d+"
    )
)
#: It sees 60 degrees from top to bottom, and its wheels turn by 25 degrees at most.
_CAMERA = Camera(fov_deg=98.2, forward_m=1.35, up_m=0.97, pitch_deg=-4.0, height=160, width=320)
_VEHICLE = Vehicle(turning_radius=6.2, bonnet=0.16)


def _rejoined(pieces: list[str]) -> list[list[str]]:
    """Return each way to read four numbers that their decimal commas have split, as on a computer set to German."""
    cuts = ((0, *inner, len(pieces)) for inner in itertools.combinations(range(1, min(len(pieces), 8)), 3))
    readings = ([".".join(pieces[first:end]) for first, end in itertools.pairwise(ends)] for ends in cuts)
    return [numbers for numbers in readings if _NUMBERS.fullmatch(" ".join(numbers))]


def in_seven_columns(header: list[str], rows: Rows, separator: str) -> tuple[list[str], Rows, list[int]] | None:
    """Return the header, the rows and the ambiguous lines of a table that has this layout, and otherwise None."""
    filled = {index for cells in rows.values() for index, cell in enumerate(cells) if cell}
    rewritten = {}
    ambiguous_lines = []
    for line, cells in rows.items():
        # A comma in a folder's name splits a path, whose end is enough. Absent side cameras leave empty cells.
        found = [index for index, cell in enumerate(cells) if is_picture_path(cell)]
        cameras = found if len(found) == 3 else range(found[0], min(found[0] + 3, len(cells)))
        numbers = [cell for index, cell in enumerate(cells) if index > cameras[-1] and index in filled]
        while numbers and not numbers[-1]:
            numbers.pop()
        readings = _rejoined(numbers) if separator == "," and len(numbers) > 4 else []
        pictures = [cells[index] for index in cameras]
        rewritten[line] = pictures + (readings[0] if readings else numbers)
        if len(readings) > 1:
            ambiguous_lines.append(line)
    titles = [plain_name(cell) for cell in header if cell]
    fitting = [row for row in rewritten.values() if len(row) == 7 and all(map(is_picture_path, filter(None, row[:3])))]
    has_layout = _USERS_HEADER.fullmatch(" ".join(titles)) if titles else 2 * len(fitting) >= max(len(rows), 1)
    if not has_layout:
        return None
    speed_title = (titles or HEADER)[-1]  # The user's own may state the unit.
    return [*HEADER[:-1], speed_title], rewritten, ambiguous_lines


def with_simulators_car(recording: Recording, picture_names: Iterable[str]) -> Recording:
    """Declare the simulator's camera and car if the pictures have its size and names. Others write its table too."""
    has_its_names = any(re.search(r"center_\d{4}(_\d\d){5}_\d{3}\.jpg", name) for name in picture_names)
    if has_its_names and recording.fields[CAMERA].shape == _CAMERA.space.shape:
        return dataclasses.replace(recording, cameras={CAMERA: _CAMERA}, vehicle=_VEHICLE | recording.vehicle)
    return recording
