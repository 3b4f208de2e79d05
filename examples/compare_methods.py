"""Two methods, three seeds each, and a table for the paper: `python examples/compare_methods.py [STEPS]`.

Both clone 40 steps of a hand-written CartPole expert. One records them with noise, so that they show recoveries.
"""

import sys

import coach_ext as coach

STEPS = int(sys.argv[1]) if len(sys.argv) > 1 else 300
#: By the name of each method, the noise with which its demonstrations are recorded.
NOISE = {"clean": 0.0, "noisy": 0.3}
SEEDS = (0, 1, 2)


def expert(observation):
    """Push the cart to the side towards which the pole falls: 1 is right, and 0 is left."""
    position, speed, angle, angular_speed = observation
    return int(0.1 * position + 0.3 * speed + 3 * angle + angular_speed > 0)


for name, noise in NOISE.items():
    for seed in SEEDS:
        preset = coach.load_preset("CartPole_BC")
        agent = preset.agent_params
        agent.expert = expert
        agent.demonstration_frames = 40
        agent.demonstration_noise = noise
        agent.memory.default_dataset_path = f"datasets/cartpole_{name}"
        preset.schedule_params.improve_steps = coach.TrainingSteps(STEPS)
        preset.improve(experiment_name=name, seed=seed)

folders = [f"experiments/{name}" for name in NOISE]
for record in coach.compare(folders, output="table.tex"):  # `pandas.DataFrame` takes these records as they are.
    print("{experiment}: reward {mean:.1f} ± {std:.1f} over {seeds} seeds".format_map(record))
    if record["difference"] is not None:
        print("The difference is {difference:+.1f} [{difference_low:+.1f}, {difference_high:+.1f}].".format_map(record))
print(f"Report: {coach.write_report(folders)}")
