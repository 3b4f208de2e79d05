"""What a cloning run says of its policies on the held-out frames when training ends."""

from collections.abc import Mapping, Sequence

import numpy as np

from coach_ext.agents.imitation.demonstrations import ALL, ValidationError
from coach_ext.core import console
from coach_ext.core.driving_spaces import ACTION
from coach_ext.core.spaces import Space
from coach_ext.driving.log_replay import LogReplay
from coach_ext.policy.saved import SavedPolicy

#: An action that never changes cannot be predicted better than by a constant, so an error below this is no fault.
_NEGLIGIBLE_ERROR = 0.005


def _action_names(actions: Space) -> Sequence[str]:
    """Return a name for each number of the action."""
    if not actions.shape:
        return [ACTION]
    return actions.names or [f"action[{index}]" for index in range(actions.shape[0])]


def print_errors(errors_by_class: Mapping[str, ValidationError], actions: Space) -> None:
    """Print the last policy's errors beside a constant's, with a row for each class and a column for each action."""
    rows = []
    for name, error in errors_by_class.items():
        pairs = zip(error.policy, error.constant, strict=True)
        cells = [f"{policy_error:.3f} / {constant_error:.3f}" for policy_error, constant_error in pairs]
        rows.append([name, error.frames, *cells])
    measure = "Share of wrong actions" if actions.is_discrete else "Mean absolute error"
    class_heading = "" if ALL in errors_by_class else "command"
    header = [class_heading, "frames", *_action_names(actions)]
    console.table(f"{measure} on held-out frames: last policy / constant predictor", header, rows)


def warn_unless_better_than_constant(errors_by_class: Mapping[str, ValidationError], actions: Space) -> None:
    """Warn of each action that the best policy predicts no better than a constant, in the mean over the classes."""
    policy_errors = np.mean([error.policy for error in errors_by_class.values()], axis=0)
    constant_errors = np.mean([error.constant for error in errors_by_class.values()], axis=0)
    failures = []
    for name, policy_error, constant_error in zip(_action_names(actions), policy_errors, constant_errors, strict=True):
        if policy_error >= max(constant_error, _NEGLIGIBLE_ERROR):
            failures.append(f"{name} ({policy_error:.3f} against {constant_error:.3f})")
    if not failures:
        return
    sentences = [
        f"On held-out frames, the best policy's error is no less than a constant's for {', '.join(failures)}.",
        "Train for longer, record more, or add an input that the demonstrator used and the network lacks.",
    ]
    if any(failure.startswith("steer ") for failure in failures):
        sentences.append("Jerky steering is hard to predict frame by frame, so judge that by `coach replay`.")
    console.warn(" ".join(sentences))


def print_interventions(log_replay: LogReplay, best_policy: SavedPolicy) -> None:
    """Drive the log replay with the best policy and with straight steering, and say how both fare."""
    best = log_replay.interventions(best_policy.actor())
    straight = log_replay.interventions(None)
    console.say(
        f"In replay of {best['distance_m']:,.0f} held-out metres, the best policy needs {best['interventions']} "
        f"interventions, and steering straight needs {straight['interventions']}."
    )
