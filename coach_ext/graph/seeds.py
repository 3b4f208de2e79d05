"""One run for each of several seeds."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from coach_ext.agents.base import Plan
from coach_ext.core import console, interrupts
from coach_ext.core.errors import RunError
from coach_ext.graph.run import RunOptions
from coach_ext.graph.training import train


def train_seeds(make_plan: Callable[[], Plan], options: RunOptions, seeds: Sequence[int]) -> list[dict[str, Any]]:
    """Train a run for each seed in turn, and return the results of those that finished.

    A run that fails, as when its loss diverges, does not hold up the others. Any other error would strike every seed,
    so it ends the series. `options.command` must name no seed.
    """
    results = []
    for number, seed in enumerate(seeds, 1):
        console.say(f"Seed {seed}, run {number} of {len(seeds)}.")
        seed_options = replace(options, seed=seed, command=f"{options.command} --seed {seed}")
        try:
            results.append(train(make_plan(), seed_options))
        except BaseException as error:
            if isinstance(error, RunError) and not interrupts.is_requested():
                console.complain(f"Seed {seed} failed: {error}")
                continue
            remaining = ",".join(str(later) for later in seeds[number:])
            if remaining and (results or isinstance(error, KeyboardInterrupt)):
                console.say(f"To run the seeds that have not begun:\n  {options.command} --seeds {remaining}")
            raise
    return results
