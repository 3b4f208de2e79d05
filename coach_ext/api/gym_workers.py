"""Spreads the cars of the vector environment over processes, since the Python round each car runs on one core."""

import itertools
import weakref
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import gymnasium
import numpy as np
from gymnasium.vector.utils import batch_space

from coach_ext.api.gym_fleet import Info, checked_actions, reset_choices
from coach_ext.core.errors import InputError, RunError
from coach_ext.core.machine import core_count
from coach_ext.core.spaces import Batch
from coach_ext.driving.scenarios.catalogue import own_types
from coach_ext.workers.processes import Channel, LostProcessError, Process

_ATTRIBUTES = ("single_observation_space", "single_action_space", "render_mode", "metadata")


def _serve(channel: Channel) -> None:
    """Be a worker: make an environment, and call its methods until the other end closes."""
    environment = None
    answer: object
    while True:
        try:
            message = channel.receive()
            if environment is None:
                _, make, arguments = message
                environment = make(**arguments)
                answer = {name: getattr(environment, name) for name in _ATTRIBUTES}
            else:
                method, arguments = message
                answer = getattr(environment, method)(**arguments)
        except LostProcessError:
            return
        except Exception as error:
            answer = error
        channel.send(answer)


def _stop(workers: Sequence[Process]) -> None:
    for worker in workers:
        worker.stop()


def _joined(parts: Sequence[Mapping[str, Any]], counts: Sequence[int]) -> dict[str, Any]:
    """Return the workers' observations or infos as one. A key that a worker lacks gets blanks, and its mask False."""
    joined: dict[str, Any] = {}
    for name, example in {name: values for part in parts for name, values in part.items()}.items():
        if isinstance(example, dict):
            joined[name] = _joined([part[name] for part in parts], counts)
            continue
        blanks = (np.full(count, None if example.dtype == object else 0, example.dtype) for count in counts)
        joined[name] = np.concatenate([part.get(name, blank) for part, blank in zip(parts, blanks, strict=True)])
    return joined


class SpreadVectorEnv(gymnasium.vector.VectorEnv):
    """It gives what one environment with all the cars would."""

    def __init__(
        self, make: Callable[..., gymnasium.vector.VectorEnv], num_envs: int, workers: int, keywords: Info
    ) -> None:
        if not isinstance(workers, int) or not isinstance(num_envs, int) or not 1 <= workers <= num_envs:
            raise InputError(f"`workers` is {workers!r}. Use from 1 to the number of cars, which is {num_envs!r}.")
        self.num_envs = num_envs
        edges = [num_envs * worker // workers for worker in range(workers + 1)]
        self._parts = list(itertools.starmap(slice, itertools.pairwise(edges)))
        self._counts = np.diff(edges).tolist()
        self._workers = [Process(_serve, cores=max(core_count() // workers, 1)) for _ in range(workers)]
        self._stop = weakref.finalize(self, _stop, self._workers)
        # A worker gets to know the user's types of scenario by unpickling them.
        first, *_ = self._ask([(own_types(), make, keywords | {"num_envs": count}) for count in self._counts])
        vars(self).update(first)
        self.observation_space = batch_space(self.single_observation_space, num_envs)
        self.action_space = batch_space(self.single_action_space, num_envs)

    def _ask(self, messages: Sequence[object]) -> list[Any]:
        """Send each worker its message, and return their answers. Raises what any of them has raised."""
        try:
            for worker, message in zip(self._workers, messages, strict=True):
                worker.send(message)
            answers = [worker.receive() for worker in self._workers]
        except BaseException as error:
            self._stop()  # An answer that is left unread would be taken for that of the next call.
            if isinstance(error, LostProcessError):
                raise RunError("A worker of the vector environment has ended. Make the environment again.") from None
            raise
        for answer in answers:
            if isinstance(answer, Exception):
                raise answer
        return answers

    def reset(
        self, *, seed: int | Sequence[int | None] | None = None, options: Info | None = None
    ) -> tuple[Batch, Info]:
        seeds, chosen = reset_choices(seed, options, self.num_envs)
        calls = [("reset", {"seed": seeds[part], "options": {"reset_mask": chosen[part]}}) for part in self._parts]
        observations, infos = zip(*self._ask(calls), strict=True)
        return _joined(observations, self._counts), _joined(infos, self._counts)

    def step(self, actions: np.ndarray) -> tuple[Batch, np.ndarray, np.ndarray, np.ndarray, Info]:
        controls = checked_actions(actions, self.num_envs)
        answers = self._ask([("step", {"actions": controls[part]}) for part in self._parts])
        observations, rewards, terminated, truncated, infos = zip(*answers, strict=True)
        return (
            _joined(observations, self._counts),
            np.concatenate(rewards),
            np.concatenate(terminated),
            np.concatenate(truncated),
            _joined(infos, self._counts),
        )

    def render(self) -> Any:
        return sum(self._ask([("render", {})] * len(self._parts)), ()) if self.render_mode else None

    def close_extras(self, **keywords: Any) -> None:
        self._stop()
