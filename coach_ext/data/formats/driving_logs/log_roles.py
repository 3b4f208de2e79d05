"""Gives each role a column of a driving log: as --columns says, by the headers, or by what the columns hold."""

import contextlib
import itertools
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from coach_ext.core.errors import InputError, unknown_name
from coach_ext.core.text_tables import parse_number, plain_name
from coach_ext.data.formats.common.picture_paths import is_picture_path
from coach_ext.data.formats.driving_logs.log_columns import (
    NO_COLUMN,
    PICTURE_ROLES,
    ROLES,
    SIDE_PICTURE_ROLES,
    STEMS,
    cell_at,
    index_of,
    likely_role,
    path_end,
    role_of,
    view_in,
)

#: A column whose numbers are all beyond this holds times.
_LARGEST_STEERING = 1e6


class Roles(NamedTuple):
    """Which column of a log has which role."""

    #: By role, the column's index.
    indices: dict[str, int]
    #: The roles whose column is a guess, which the user must confirm.
    guessed: list[str]


def _numbers(cells: Sequence[str]) -> list[float]:
    """Return the numbers in a column's cells, or none unless most of the cells are numbers."""
    numbers = []
    for cell in cells:
        with contextlib.suppress(ValueError):
            numbers.append(parse_number(cell.removesuffix("%"), decimal_comma=True))
    return numbers if 2 * len(numbers) > len(cells) else []


def _is_counter(values: Sequence[float]) -> bool:
    """Return whether a column's values look like times or like the numbers of frames."""
    if min(values) > _LARGEST_STEERING:
        return True
    rises = all(before < after for before, after in itertools.pairwise(values))
    is_whole = all(value % 1 == 0 for value in values)
    return len(values) > 2 and rises and is_whole


class _RoleFinder:
    """Fills in the roles that the user has not named. Each method gives roles only to columns that have none yet."""

    def __init__(
        self, header: Sequence[str], rows: Sequence[Sequence[str]], indices: dict[str, int], named: Iterable[str]
    ) -> None:
        """`indices` are the columns that the user gave. `named` also has the roles that no column is to have."""
        self.indices = indices
        self.guessed: list[str] = []
        self._named = set(named)
        #: By index, the header of each column that has a value.
        self._titles: dict[int, str] = {}
        #: By index, the first path of each column that has pictures.
        self._pictures: dict[int, str] = {}
        #: By index, the values of each column of numbers.
        self._numbers: dict[int, list[float]] = {}
        for index, column in enumerate(itertools.zip_longest(*rows, fillvalue="")):
            cells = [cell for cell in column if cell]
            if not cells:
                continue
            self._titles[index] = cell_at(header, index)
            first_picture = next(filter(is_picture_path, cells), None)
            if first_picture:
                self._pictures[index] = first_picture
            numbers = _numbers(cells)
            if numbers:
                self._numbers[index] = numbers

    def _free(self, candidates: Iterable[int]) -> list[int]:
        """Return those of the columns that have no role yet."""
        return [index for index in candidates if index not in self.indices.values()]

    def _take(self, role: str, candidates: Iterable[int], *, may_guess: bool = True) -> None:
        """Give a role that is still open to the first free candidate. If several are free, that is a guess."""
        free = self._free(candidates)
        if not free or role in self.indices or role in self._named:
            return
        if len(free) == 1:
            self.indices[role] = free[0]
        elif may_guess:
            self.indices[role] = free[0]
            self.guessed.append(role)

    def _certain_role(self, index: int) -> str | None:
        """Return the role of a column's header, unless that needs pictures and the column has none, or the reverse."""
        role = role_of(self._titles[index])
        needs_pictures = role in PICTURE_ROLES
        has_pictures = index in self._pictures
        return role if needs_pictures == has_pictures else None

    def take_certain_headers(self) -> None:
        """Fill in the roles that some header certainly stands for."""
        certain_roles = {index: self._certain_role(index) for index in self._titles}
        likely_roles = {
            index: likely_role(title) for index, title in self._titles.items() if index not in self._pictures
        }
        for role in filter(None, certain_roles.values()):
            certain = [index for index in certain_roles if certain_roles[index] == role]
            likely = [index for index in likely_roles if likely_roles[index] == role]
            # Beside the steering, a plain "angle" is another one.
            for candidates in (certain, likely):
                self._take(role, [index for index in candidates if plain_name(self._titles[index]) != "angle"])
            self._take(role, certain)

    def take_pictures_by_view(self) -> None:
        """Fill in the cameras from words such as "front" or "left" in the headers or the pictures' paths."""
        views = {
            index: view_in(self._titles[index]) or view_in(path_end(picture))
            for index, picture in self._pictures.items()
        }

        def columns_with(view: str | None) -> list[int]:
            return [index for index in views if views[index] == view]

        self._take("image", columns_with("image") or columns_with(None) or list(views))
        for role in SIDE_PICTURE_ROLES:
            self._take(role, columns_with(role), may_guess=False)

    def take_likely_headers(self) -> None:
        """Fill in the roles that a header makes likely. Only an episode's column may hold other things than numbers."""
        for role in STEMS:
            columns = self._titles if role == "episode" else self._numbers
            likely = [index for index in columns if likely_role(self._titles[index]) == role]
            self._take(role, likely, may_guess=role == "steer")

    def guess_steering(self, has_header: bool) -> None:
        """Take a free column of numbers for the steering: if possible no counter, and one with negative values."""
        free = self._free(self._numbers)
        if not free:
            return
        candidates = [index for index in free if not _is_counter(self._numbers[index])] or free
        signed = [index for index in candidates if min(self._numbers[index]) < 0]
        self.indices["steer"] = signed[0] if signed else candidates[0]
        if has_header or len(candidates) > 1:
            self.guessed.append("steer")


def _given_indices(path: Path, header: Sequence[str], columns: Mapping[str, str]) -> dict[str, int]:
    """Return by role the index of each column that --columns names. The camera's is read where cameras are joined."""
    for role in columns:
        if role not in ROLES:
            raise InputError(f"--columns: {unknown_name('role', role, ROLES)}")
    return {
        role: index_of(path, header, name)
        for role, name in columns.items()
        if role != "camera" and name.lower() != NO_COLUMN
    }


def find_roles(path: Path, header: Sequence[str], rows: Sequence[Sequence[str]], columns: Mapping[str, str]) -> Roles:
    """Return the column of each role. `columns` overrides what the header and the rows suggest.

    Raise InputError if the log has no column for the picture or for the steering.
    """
    finder = _RoleFinder(header, rows, _given_indices(path, header, columns), named=columns)
    finder.take_certain_headers()
    if "image" not in finder.indices:
        finder.take_pictures_by_view()
    finder.take_likely_headers()
    if "steer" not in finder.indices:
        finder.guess_steering(has_header=bool(header))
    for role in ("image", "steer"):
        if role not in finder.indices:
            raise InputError(
                f"{path} has no column for {role}. A log needs a picture's path and the steering in each row."
            )
    return Roles(finder.indices, finder.guessed)
