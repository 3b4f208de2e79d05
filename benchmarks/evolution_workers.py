"""Evolution on 1 and on 2 of Ray's workers: the time of a generation, and whether the weights are the same."""

import statistics
import tempfile
from pathlib import Path
from typing import NamedTuple

import numpy as np

from coach_ext import load_preset
from coach_ext.core.text_tables import read_numbers
from coach_ext.graph.checkpoints import read_checkpoint
from coach_ext.graph.run_folder import CURVE_NAME, TRAINING_TIME

_CHANGES = (
    "env_params.level='Pendulum-v1'; "  # Its episodes all have one length, so every generation is the same work.
    "agent_params.population_size=160; "
    "improve_steps=TrainingSteps(5); "
    "preset_validation_params.min_reward_threshold=-9999"
)
#: A row of the curve has this signal if it ends a generation.
_MEAN_FITNESS = "Fitness/Mean"


class Training(NamedTuple):
    #: The median time of a generation.
    generation_s: float
    #: The last checkpoint's arrays, by name.
    weights: dict[str, np.ndarray]


def train(workers: int) -> Training:
    with tempfile.TemporaryDirectory() as folder:
        result = load_preset("CartPole_NES", _CHANGES).improve(experiment_path=folder, workers=workers)
        run = Path(result["run_folder"])
        columns = read_numbers(run / CURVE_NAME, [TRAINING_TIME, _MEAN_FITNESS], blanks=True)
        generation_ends_s = columns[TRAINING_TIME][np.isfinite(columns[_MEAN_FITNESS])]
        weights = read_checkpoint(run / "checkpoint/last.ckpt").state
    return Training(statistics.median(np.diff(generation_ends_s)), weights)


def main() -> None:
    one = train(workers=1)
    two = train(workers=2)
    print(
        f"A generation takes {one.generation_s:.2f} s on 1 worker and {two.generation_s:.2f} s on 2: "
        f"{one.generation_s / two.generation_s:.2f} times as fast."
    )
    are_identical = all((one.weights[name] == two.weights[name]).all() for name in one.weights)
    print("The weights are identical." if are_identical else "The weights are DIFFERENT.")


if __name__ == "__main__":
    main()
