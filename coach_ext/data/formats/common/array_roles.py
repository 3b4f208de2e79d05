"""Finds the role of each named array, from --columns or from a name that leaves no doubt, and else asks."""

import re
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from coach_ext.core.driving_spaces import ACTION
from coach_ext.core.errors import InputError
from coach_ext.core.text_tables import plain_name
from coach_ext.data.formats.common.recording import FlagNeededError, UnusableError
from coach_ext.data.formats.common.shared_fields import names_of
from coach_ext.data.input_names import is_input_name, is_outcome_name
from coach_ext.data.transitions import OBSERVATION, REWARD, TERMINATED

TRUNCATED = "truncated"
STARTS = "episode_starts"
ENDS = "episode_ends"
LENGTHS = "episode_lengths"
EPISODE = "episode"
STEP = "step"
CONTINUES = "continues"
VALID = "valid"
#: The roles of the arrays that mark where episodes begin or end.
MARK_ROLES = (TERMINATED, TRUNCATED, STARTS, ENDS, LENGTHS, EPISODE, STEP, CONTINUES, VALID)
#: The name in --columns that leaves a role without an array.
NONE = "none"

_EPISODE_WORD = r"(episode|eps?|traj|trajectory|demo|rollout|path)_?"
_USUAL_NAMES = {
    ACTION: r"(expert_)?(actions?|acts?|acs)",
    REWARD: r"rewards?|rews?",
    TERMINATED: r"(is_)?(terminals?|terminateds?|terminations?|dones?)",
    TRUNCATED: r"(is_)?(time_?outs?|truncateds?|truncations?|truncs?)",
    STARTS: rf"is_first|new_episode|{_EPISODE_WORD}(starts?|begins?)(_(idxs?|index|indices))?",
    ENDS: rf"is_last|end_of_episode|{_EPISODE_WORD}(ends?|terminals?|dones?)(_(idxs?|index|indices))?",
    LENGTHS: rf"{_EPISODE_WORD}(lengths?|lens?)",
    EPISODE: rf"episode|eps|traj|trajectory|{_EPISODE_WORD}(ids?|index|idxs?|num|number)",
    STEP: r"(step|frame)_(index|idx)|episode_steps?",
    CONTINUES: r"not_(dones?|terminals?)",
}
_LIKELY_ACTION = re.compile(r"a|u|ctrls?|controls?|cmds?|(.*_)?actions?(_.*)?")


class Doubt(NamedTuple):
    """Something that only the user can tell, with the likeliest answer as a role and its value in --columns."""

    #: Whole sentences that say what is in doubt, and what else could be answered.
    question: str
    role: str
    answer: str


def question_about(source: object, doubts: Sequence[Doubt], columns: Mapping[str, str]) -> FlagNeededError:
    """Return the refusal that states all doubts, and whose command answers them all."""
    questions = " ".join(doubt.question for doubt in doubts)
    answers = {doubt.role: doubt.answer for doubt in doubts}
    return FlagNeededError(f"{source} needs --columns. {questions}", columns={**columns, **answers})


def check_roles(columns: Mapping[str, str], roles: Sequence[str]) -> None:
    """Raise InputError if --columns has another role than these, or uses one in a way that cannot work."""
    for role in columns:
        names = names_of(columns, role)
        if role not in roles:
            raise InputError(f"--columns: this format has no role {role}. Its roles are {', '.join(roles)}.")
        if not names or (len(names) > 1 and role in (ACTION, REWARD)):
            raise InputError(f"--columns: {role}={columns[role]} is not the name of an array. Give one name.")
    for name in names_of(columns, OBSERVATION):
        if name == columns.get(ACTION):
            raise InputError(f"--columns: {name} is the action, so a policy may not see it. Give it one role.")


def usual_role(name: str) -> str | None:
    """Return the role that an array with this name certainly has, or None."""
    for role, pattern in _USUAL_NAMES.items():
        if re.fullmatch(pattern, plain_name(name)):
            return role
    return None


def roles_of(names: Collection[str], columns: Mapping[str, str]) -> dict[str, str]:
    """Return the role of each array that has one, apart from the observations.

    What --columns says of a role or of an array replaces what the names suggest.
    """
    named = {name: role for role in columns for name in names_of(columns, role)}
    for name, named_role in named.items():
        is_required = named_role == ACTION or named_role in MARK_ROLES
        if is_required and name != NONE and name not in names:
            raise UnusableError(f"it has no array {name}, which --columns names, but only {', '.join(names)}")
    roles = {}
    for name in names:
        role = named.get(name)
        if not role and usual_role(name) not in columns:
            role = usual_role(name)
        if role and role != OBSERVATION:
            roles[name] = role
    return roles


def action_doubt(source: object, names: Collection[str]) -> Doubt:
    """Return the doubt about arrays of which none has the action's usual name. Raise InputError if none is likely."""
    question = f"None of its arrays ({', '.join(names)}) has the usual name of the action."
    likely = [name for name in names if "/" not in name and _LIKELY_ACTION.fullmatch(plain_name(name))]
    if not likely:
        raise InputError(
            f'{source} needs --columns. {question} Name them, as in --columns "action=NAME,observation=NAME+NAME".'
        )
    return Doubt(question, ACTION, likely[0])


def certain_input(candidates: Sequence[str]) -> str | None:
    """Return the only one of these arrays that can be the observation, or None if that is not certain."""
    possible = [name for name in candidates if not is_outcome_name(name)]
    if len(possible) == 1 and (len(candidates) == 1 or is_input_name(possible[0])):
        return possible[0]
    return None


def inputs_doubt(candidates: Sequence[str], proposable: Sequence[str]) -> Doubt:
    """Return the doubt about which candidates a policy may see. The answer has those whose names are of inputs."""
    possible = [name for name in proposable if not is_outcome_name(name)]
    if not possible:
        raise UnusableError("it has no observations with a row for each action")
    # Beside `state`, a name such as `state2` may well be that of the next one.
    originals = [name for name in possible if re.sub(r"_?[0-9]+$", "", name) not in set(possible) - {name}]
    proposed = [name for name in originals if is_input_name(name)] or possible[:1]
    listed = [name for name in candidates if not is_outcome_name(name)]
    question = (
        f"Any of {', '.join(listed if len(listed) > 1 else candidates)} could be a policy's input. "
        f"Name those that are known before the action is chosen, as in {OBSERVATION}=NAME+NAME."
    )
    return Doubt(question, OBSERVATION, "+".join(proposed))
