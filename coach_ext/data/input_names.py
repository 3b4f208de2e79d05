"""Tells from an array's name whether it is known before the action is chosen, and so may be a policy's input."""

import re

#: A name that consists only of these words and of numbers is that of an input.
_INPUT_WORD = re.compile(
    r"(ob|obs|observation|state|feature|measurement|sensor|proprio|proprioception|goal|task"
    r"|image|img|picture|pixel|frame|camera|cam|rgb|rgbd|depth|lidar|scan|point|cloud|keypoint|view|agentview"
    r"|qpos|qvel|pos|position|pose|vel|velocity|velocities|speed|angle|quat|orientation|heading|effort|imu|tactile"
    r"|agent|robot|arm|hand|grip|gripper|joint|eef|ee|tcp|base|object|block|wrist|head|eye|in"
    r"|left|right|front|forward|rear|top|side|overhead|linear|angular)s?"
)
_OUTCOME_NAME = re.compile(
    r"next.*|(new|future|final|terminal)_.*|infos?(_.*)?|metadata.*|log_?p.*|adv(antages?|s)?|returns?(_.*)?"
    r"|values?|rtgs?|(is_)?success(es)?|.*_(next|after|prime|tp1|probs?|actions?|rewards?|returns?)"
)


def _words(name: str) -> list[str]:
    return re.findall(r"[a-z]+[0-9]*", name.lower())


def is_input_name(name: str) -> bool:
    """Say whether each word of a name is a usual one for what a policy sees, as in `wrist_image` or `qpos`."""
    words = [word.rstrip("0123456789") for word in _words(name)]
    return bool(words) and all(_INPUT_WORD.fullmatch(word) for word in words)


def is_outcome_name(name: str) -> bool:
    """Say whether a name is a usual one for what follows from the action, as `next_state` is.

    No such list is complete, so a name that it lacks is never for that reason an input's.
    """
    return bool(_OUTCOME_NAME.fullmatch("_".join(_words(name))))
