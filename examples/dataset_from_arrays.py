"""Writes your own arrays as a dataset: `python examples/dataset_from_arrays.py datasets/mine`.

Then train on it: `coach -p CARLA_CIL_Lite --dataset datasets/mine`.
"""

import sys

import numpy as np

import coach_ext as coach

HEIGHT = 88
WIDTH = 200
GREY = 60
WHITE = 255
#: The stripe moves so many pixels to either side of the middle.
SWAY_PIXELS = 80
HALF_STRIPE_PIXELS = 5


def made_up_drive(random, frames):
    """Return an episode in which the car steers towards a bright stripe. Replace this with your own recording.

    Each field has one row for each frame.
    """
    phase = random.uniform(0, 6)
    offsets = np.sin(np.linspace(0, 6, frames) + phase)
    stripe_columns = (WIDTH / 2 + SWAY_PIXELS * offsets).astype(int)
    pictures = np.full((frames, HEIGHT, WIDTH, 3), GREY, np.uint8)
    for picture, column in zip(pictures, stripe_columns, strict=True):
        picture[:, column - HALF_STRIPE_PIXELS : column + HALF_STRIPE_PIXELS] = WHITE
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
    main(sys.argv[1] if len(sys.argv) > 1 else "datasets/mine")
