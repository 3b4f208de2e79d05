"""Sends a made-up batch through a plan's network and action filters, to find shapes that do not fit before any work."""

import numpy as np

from coach_ext.agents.base import Plan
from coach_ext.core.declared import Declared, is_users
from coach_ext.core.driving_spaces import ACTION
from coach_ext.core.spaces import Batch, Space
from coach_ext.data.sampling import MASK, Target
from coach_ext.filters.action import Limits
from coach_ext.networks.framework import tf
from coach_ext.networks.layers import explaining
from coach_ext.networks.network import Network
from coach_ext.parameters.agent import ImitationParameters

#: No other size is likely to be this, so a wrong broadcast shows.
_ROWS_PER_BRANCH = 13


def dry_run(plan: Plan) -> None:
    """Raise InputError, at the line of the part that is to blame, if the network or an action filter fails."""
    layout = plan.layout
    network = Network(layout)
    branches = len(layout.spaces[layout.command].names) if layout.command else 1
    rows = _ROWS_PER_BRANCH * branches
    batch = _batch_of_zeros(plan, rows)
    if layout.command:
        batch[layout.command][:] = np.arange(rows) % branches

    tensors = {name: tf.constant(values) for name, values in batch.items()}
    if isinstance(plan.agent, ImitationParameters):
        network.losses(tensors)
    observations = {name: batch[name] for name in plan.spec.pipelines}
    predictions = {name: np.asarray(values) for name, values in network.act(tensors).items()}
    _try_action_filters(plan, observations | predictions, rows)


def _batch_of_zeros(plan: Plan, rows: int) -> Batch:
    """Return a training batch with every observation and every target of a head. No row is masked."""
    observations = [Target(name) for name in plan.spec.pipelines]
    batch = {}
    for target in (*observations, *plan.layout.targets):
        space = plan.layout.spaces[target.field]
        leading_shape = (rows, *np.shape(target.steps))
        batch[target.batch_key] = np.zeros(leading_shape + space.shape, space.dtype)
        batch[target.batch_key + MASK] = np.ones(leading_shape, np.float32)
    return batch


def _try_action_filters(plan: Plan, values: Batch, rows: int) -> None:
    """Apply the action filters in turn to `values`, which are the observations and the network's predictions."""
    spec = plan.spec
    # A fault in one of our own filters comes from the last of the user's before it, or else from the head that acts.
    to_blame: Declared = next(built.head for built in plan.layout.heads.values() if built.head.acts)
    for action_filter in spec.chain:
        if isinstance(action_filter, Limits):
            _require_action(values, rows, spec.actions, to_blame)
        if is_users(action_filter):
            to_blame = action_filter
        state = np.zeros((rows, action_filter.state_size(spec.spaces)), np.float32)
        with explaining(to_blame, f"{type(action_filter).__name__} fails on {', '.join(values)}"):
            values[ACTION], next_state = action_filter.apply(values, state, spec.spaces)
        if np.shape(next_state) != state.shape:
            raise action_filter.error(
                "", f"its next state is {np.shape(next_state)}, not {state.shape}. Match `state_size`."
            )


def _require_action(values: Batch, rows: int, actions: Space, to_blame: Declared) -> None:
    """Raise InputError unless `values` has an action of the shape that the environment takes."""
    if ACTION not in values:
        given = "no action"
    elif np.shape(values[ACTION]) != (rows, *actions.shape):
        given = f"an action of the shape {np.shape(values[ACTION])[1:]}"
    else:
        return
    raise to_blame.error(
        "", f"it gives {given}, and [{actions}] has {actions.shape}. Mend it, or add an action filter."
    )
