"""Evolution on 1 and on 2 of Ray's workers: the time of a generation, and whether the weights are the same."""

import statistics
import tempfile
from pathlib import Path

import numpy as np

from coach_ext import load_preset
from coach_ext.core.text_tables import read_numbers
from coach_ext.graph.checkpoints import read_checkpoint
from coach_ext.graph.run_folder import CURVE_NAME

#: Pendulum's episodes all have one length, so every generation is the same work.
_CHANGES = "env_params.level='Pendulum-v1'; agent_params.population_size=160; improve_steps=TrainingSteps(5)"


def trained(workers: int) -> tuple[float, dict[str, np.ndarray]]:
    with tempfile.TemporaryDirectory() as folder:
        graph = load_preset("CartPole_NES", f"{_CHANGES}; preset_validation_params.min_reward_threshold=-9999")
        run = Path(graph.improve(experiment_path=folder, workers=workers)["run_folder"])
        columns = read_numbers(run / CURVE_NAME, ["Training Time", "Fitness/Mean"], blanks=True)
        ends_s = columns["Training Time"][np.isfinite(columns["Fitness/Mean"])]
        return statistics.median(np.diff(ends_s)), read_checkpoint(run / "checkpoint/last.ckpt").state


if __name__ == "__main__":
    (one_s, one), (two_s, two) = trained(1), trained(2)
    print(f"A generation takes {one_s:.2f} s on 1 worker and {two_s:.2f} s on 2: {one_s / two_s:.2f} times as fast.")
    print(f"The weights are {'identical' if all((one[name] == two[name]).all() for name in one) else 'DIFFERENT'}.")
