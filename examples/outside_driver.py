"""A driver of your own, with no learning: it steers for the middle of the road that a segmentation camera shows.

coach benchmark examples/outside_driver.py:RoadFollower --town Town02 --tasks straight --weathers 1 -o results
coach watch examples/outside_driver.py:RoadFollower --tasks straight
"""

import numpy as np

import coach_ext as coach

# These are two of the classes that a segmentation camera shows.
ROAD_LINE = 6
ROAD = 7
#: The driver looks only at this row of the picture.
WATCHED_ROW = 10
#: In that row, the road's right edge is at this column when the car is in the middle of its lane.
EDGE_COLUMN = 55
COLUMNS_PER_FULL_STEER = 60
HARDEST_LEFT = -0.1
#: It is gentle, because the edge also moves to the right where a side road opens.
HARDEST_RIGHT = 0.03
CRUISING_SPEED_MPS = 6


class RoadFollower:
    cameras = {"labels": coach.Camera(kind="segmentation", height=30, width=80, pitch_deg=-25)}  # noqa: RUF012

    def reset(self):
        self.steer = 0.0

    def act(self, observation):
        """Return the steering, throttle and brake that keep the right edge of the road at EDGE_COLUMN."""
        classes = observation["labels"][WATCHED_ROW, :, 0]
        is_road = (classes == ROAD) | (classes == ROAD_LINE)
        edge_column = np.flatnonzero(is_road).max(initial=0)
        wanted_steer = np.clip((edge_column - EDGE_COLUMN) / COLUMNS_PER_FULL_STEER, HARDEST_LEFT, HARDEST_RIGHT)
        self.steer = 0.5 * self.steer + 0.5 * wanted_steer  # Going half way smooths the steering.
        speed_mps = observation["measurements"][0]
        throttle = 0.7 if speed_mps < CRUISING_SPEED_MPS else 0.0
        brake = 0.0
        return self.steer, throttle, brake


if __name__ == "__main__":
    suite = coach.CoRL2017("Town01", tasks=["straight"], weathers=[1])
    results = coach.benchmark(RoadFollower, suite, "road_follower")
    failed = [episode["episode"] for episode in results.episodes if not episode["success"]]
    print(failed, "failed")
