"""Writes your own arrays as a dataset: `python examples/dataset_from_arrays.py datasets/mine`.

Then train on it: `coach -p CARLA_CIL_Lite --dataset datasets/mine`.
"""

import sys

import numpy as np

import coach_ext as coach


def made_up_drive(random, frames):
    """Replace this with your own recording. Here the car steers towards a bright stripe."""
    offsets = np.sin(np.linspace(0, 6, frames) + random.uniform(0, 6))
    pictures = np.full((frames, 88, 200, 3), 60, np.uint8)
    for picture, column in zip(pictures, (100 + 80 * offsets).astype(int), strict=True):
        picture[:, column - 5 : column + 5] = 255
    return {
        "forward_camera": pictures,  # RGB
        "measurements": random.uniform(4, 6, frames),  # The speed, in m/s.
        "high_level_command": np.resize(["follow", "left", "right", "straight"], frames),
        "action": [[0.5 * offset, 0.4, 0.0] for offset in offsets],  # Steer, throttle and brake.
        "lane_offset": offsets,  # Any other field is a label: a head may learn from it, and no policy sees it.
    }


def main(folder, episodes=20, frames=100):
    random = np.random.default_rng(0)
    # For a camera of your own, write for example camera="fov=90,forward=1.3,up=1.3,pitch=0".
    with coach.write_dataset(folder, camera="corl2017") as writer:
        for _ in range(episodes):
            writer.add_episode(made_up_drive(random, frames))
    print(f"{folder} holds {len(coach.open_dataset(folder)):,} frames.")


if __name__ == "__main__":
    main(sys.argv[1] if sys.argv[1:] else "datasets/mine")
