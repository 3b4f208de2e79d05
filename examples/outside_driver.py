"""A driver of your own, with no learning: it steers for the middle of the road that a segmentation camera shows.

coach benchmark examples/outside_driver.py:RoadFollower --town Town02 --tasks straight --weathers 1 -o results
coach watch examples/outside_driver.py:RoadFollower --tasks straight
"""

import numpy as np

import coach_ext as coach

ROAD_LINE, ROAD = 6, 7


class RoadFollower:
    cameras = {"labels": coach.Camera(kind="segmentation", height=30, width=80, pitch_deg=-25)}  # noqa: RUF012

    def reset(self):
        self.steer = 0.0

    def act(self, observation):
        """Keeps the right edge of the road where it is when the car is in the middle of its lane."""
        row = observation["labels"][10, :, 0]
        edge = np.flatnonzero((row == ROAD) | (row == ROAD_LINE)).max(initial=0)
        self.steer = 0.5 * self.steer + 0.5 * np.clip((edge - 55) / 60, -0.1, 0.03)
        return self.steer, 0.7 if observation["measurements"][0] < 6 else 0.0, 0.0


if __name__ == "__main__":
    results = coach.benchmark(RoadFollower, coach.CoRL2017("Town01", tasks=["straight"], weathers=[1]), "road_follower")
    print([episode["episode"] for episode in results.episodes if not episode["success"]], "failed")
