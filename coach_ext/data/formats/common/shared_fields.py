"""Chooses the fields of a recording whose episodes do not all have the same ones."""

from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from coach_ext.core.driving_spaces import ACTION
from coach_ext.core.errors import InputError
from coach_ext.data.formats.common.recording import FlagNeededError, Options, UnusableError, left_out_note
from coach_ext.data.transitions import OBSERVATION, OUTCOME_FIELDS

#: Episodes that hold no more than this share of the frames are odd ones.
_ODD_SHARE = 0.05
#: One episode by itself is odd up to this share, if at least two others agree.
_LONE_ODD_SHARE = 0.4


class FieldRequest(NamedTuple):
    """What the user and the format say about a recording's fields."""

    #: The value of --columns, which a suggested command repeats.
    columns: Mapping[str, str] = {}
    #: The fields that the user has named as the inputs. If there are none, all are wanted.
    inputs: Sequence[str] = ()
    labels: Collection[str] = ()
    #: Whether an input that remains as the only one is called `observation`.
    renames_lone_input: bool = False

    @classmethod
    def of(cls, options: Options) -> "FieldRequest":
        """Return the request for a format in which --columns can only choose among the observations."""
        columns = options.columns or {}
        for role in columns:
            if role != OBSERVATION:
                raise InputError(f"--columns: this format has no role {role}. Give only {OBSERVATION}=NAME+NAME.")
        return cls(columns, names_of(columns, OBSERVATION))

    def is_input(self, field: str) -> bool:
        """Say whether a policy would see this field."""
        is_action = field.partition(".")[0] == ACTION
        return not is_action and field not in OUTCOME_FIELDS and field not in self.labels


class Outline(NamedTuple):
    """The fields that one episode has, and its length."""

    fields: Collection[str]
    frames: int


class SharedFields(NamedTuple):
    """The fields that a dataset keeps."""

    names: list[str]
    notes: list[str]
    #: Whether exactly one odd episode lacks some of them. It is left out on purpose, and counts as no loss.
    has_lone_odd_episode: bool

    def require_in(self, fields: Collection[str]) -> None:
        """Raise UnusableError unless an episode with these fields has all that are kept."""
        lacking = [name for name in self.names if name not in fields]
        if lacking:
            lost_parts = 0 if self.has_lone_odd_episode else 1
            raise UnusableError(f"it has no {', '.join(lacking)}, which other episodes have", lost_parts)


def names_of(columns: Mapping[str, str], role: str) -> list[str]:
    """Return the names that --columns gives for a role, as in "observation=qpos+qvel"."""
    names = (name.strip() for name in columns.get(role, "").split("+"))
    return [name for name in dict.fromkeys(names) if name]


def _are_odd(some: Sequence[Outline], outlines: Sequence[Outline]) -> bool:
    """Say whether some episodes are so few that the others should not lose anything for their sake."""
    share = sum(outline.frames for outline in some) / max(sum(outline.frames for outline in outlines), 1)
    if len(some) == 1 and len(outlines) > 2:
        return share <= _LONE_ODD_SHARE
    return share <= _ODD_SHARE


def _lacking(names: Collection[str], outlines: Sequence[Outline]) -> list[Outline]:
    return [outline for outline in outlines if any(name not in outline.fields for name in names)]


def affordable_fields(wanted: Sequence[str], outlines: Sequence[Outline], required: Sequence[str] = ()) -> list[str]:
    """Return the `required` fields, and in their order those of `wanted` that cost no more than a few odd episodes."""
    kept = list(required)
    for name in wanted:
        if not _lacking([name], outlines) or _are_odd(_lacking([*kept, name], outlines), outlines):
            kept.append(name)
    return kept


def _wanted_fields(outlines: Sequence[Outline], source: object, request: FieldRequest) -> list[str]:
    """Return the fields that any episode has, without the inputs that the user has passed over."""
    names = list(dict.fromkeys(name for outline in outlines for name in outline.fields))
    if not request.inputs:
        return names
    inputs = [name for name in names if request.is_input(name)]
    for name in request.inputs:
        if name not in inputs:
            raise InputError(f"--columns: {source} has no observation {name}. Choose among {', '.join(inputs)}.")
    return [name for name in names if name in request.inputs or name not in inputs]


def shared_fields(outlines: Sequence[Outline], source: object, request: FieldRequest) -> SharedFields:
    """Return the fields that all episodes have, apart from a few odd ones.

    Raise FlagNeededError if that would lose an input which more than a few odd episodes have.
    """
    wanted = _wanted_fields(outlines, source, request)
    # The inputs come first, as they have the first claim on the few episodes that may be skipped.
    kept = affordable_fields(sorted(wanted, key=request.is_input, reverse=True), outlines, required=request.inputs)
    names = [name for name in wanted if name in kept]
    left_out = [name for name in wanted if name not in kept]
    _require_inputs(names, left_out, outlines, source, request)

    skipped = _lacking(names, outlines)
    return SharedFields(
        names,
        notes=left_out_note(left_out, "fields, which only some episodes have,"),
        has_lone_odd_episode=len(skipped) == 1 and _are_odd(skipped, outlines),
    )


def _require_inputs(
    kept: Sequence[str], left_out: Sequence[str], outlines: Sequence[Outline], source: object, request: FieldRequest
) -> None:
    """Raise an error that asks the user, if an input is left out which is not just an extra of odd episodes."""
    shared_inputs = [name for name in kept if request.is_input(name)]
    lost = []
    for name in filter(request.is_input, left_out):
        holders = [outline for outline in outlines if name in outline.fields]
        if not shared_inputs or not _are_odd(holders, outlines):
            lost.append(f"{name} is in {len(holders):,} of {len(outlines):,}")
    if not lost:
        return
    cause = f"The episodes of {source} differ in their observations: {', and '.join(lost)}."
    if not shared_inputs:
        raise InputError(f"{cause} They share none, so convert each kind of file by itself.")
    raise FlagNeededError(
        f"{cause} Name the observations to keep with --columns. Episodes that lack a named one are skipped.",
        columns={**request.columns, OBSERVATION: "+".join(shared_inputs)},
    )
