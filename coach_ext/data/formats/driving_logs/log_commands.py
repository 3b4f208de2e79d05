"""Reads a driving log's column of commands, which may hold their names or one of three numberings."""

import re
from collections import Counter
from collections.abc import Mapping
from pathlib import Path

from coach_ext.core import console
from coach_ext.core.driving_spaces import CARLA_COMMANDS, COMMAND_NAMES, FOLLOW, LEFT, RIGHT, STRAIGHT
from coach_ext.core.errors import InputError
from coach_ext.core.text_tables import plain_name

#: Our names, and those of CARLA, in lower case and without underscores.
_COMMAND_WORDS = {
    "left": LEFT,
    "right": RIGHT,
    "straight": STRAIGHT,
    "follow": FOLLOW,
    "followlane": FOLLOW,
    "lanefollow": FOLLOW,
    "changelaneleft": FOLLOW,
    "changelaneright": FOLLOW,
    "void": FOLLOW,
    "reachgoal": FOLLOW,
}
#: The codes of CARLA 0.9's RoadOption. -1 is void, and 5 and 6 are changes of lane.
_ROAD_OPTION_COMMANDS = {-1: FOLLOW, 1: LEFT, 2: RIGHT, 3: STRAIGHT, 4: FOLLOW, 5: FOLLOW, 6: FOLLOW}
#: Our own numbering, which counts from 0.
_OUR_COMMANDS = {index: index for index in range(len(COMMAND_NAMES))}
_WORD_PREFIX = re.compile(r"^(roadoption|turn|go)")
_ONE_DIGIT = re.compile(r"(-?[0-9])([.,]0+)?")


def _numbering(path: Path, code_by_line: Mapping[int, int], row_count: int) -> Mapping[int, int]:
    """Return our command for each code, in the numbering that a column's codes show: ours, CARLA 0.8's or 0.9's.

    `row_count` includes the rows that hold no code. Raise InputError if the numbering is not clear.
    """
    counts = Counter(code_by_line.values())
    codes = set(counts)
    # Most frames follow the lane, which is 4 in CARLA 0.9.
    is_mostly_four = 0 not in codes and 2 * counts[4] > row_count
    lacking_in_carla08 = codes & {-1, 1, 6}
    if is_mostly_four and lacking_in_carla08:
        console.say(
            f"Note: the commands of {path} are taken to be CARLA 0.9's RoadOption, in which 4 follows the lane."
        )
        return _ROAD_OPTION_COMMANDS

    looks_like_ours = 1 in codes
    looks_like_carla08 = 4 in codes or 5 in codes
    # A column of zeros follows the lane in both numberings.
    is_ambiguous = looks_like_ours == looks_like_carla08 and any(code != 0 for code in codes)
    if is_ambiguous or any(code < 0 for code in codes):
        line = min(line for line, code in code_by_line.items() if code != 0)
        raise InputError(
            f"{path}, line {line}: the commands {sorted(codes)} do not clearly count from 0, or from 2 as CARLA's do. "
            f"Write their names instead: {', '.join(COMMAND_NAMES)}."
        )
    if is_mostly_four:
        console.warn(
            f"Most commands of {path} are 4, which is read as CARLA 0.8's right turn. If they are CARLA 0.9's, "
            f"write their names instead: {', '.join(COMMAND_NAMES)}."
        )
    return CARLA_COMMANDS if looks_like_carla08 else _OUR_COMMANDS


def commands_by_spelling(path: Path, cells: Mapping[int, str]) -> dict[str, int]:
    """Return our command for each spelling in the column that is known. `cells` are the column's, by line."""
    commands = {}
    code_by_spelling = {}
    for spelling in set(cells.values()):
        word = _WORD_PREFIX.sub("", plain_name(spelling).replace("_", ""))
        digit = _ONE_DIGIT.fullmatch(spelling)
        if word in _COMMAND_WORDS:
            commands[spelling] = _COMMAND_WORDS[word]
        elif digit:
            code_by_spelling[spelling] = int(digit[1])
    code_by_line = {line: code_by_spelling[cell] for line, cell in cells.items() if cell in code_by_spelling}
    numbering = _numbering(path, code_by_line, row_count=len(cells))
    for spelling, code in code_by_spelling.items():
        if code in numbering:
            commands[spelling] = numbering[code]
    return commands
