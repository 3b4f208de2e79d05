"""The semantic labels of CARLA 0.9.14 and later, and what CARLA 0.8 has in their place."""

import numpy as np

NOTHING = 0
ROAD = 1
SIDEWALK = 2
BUILDING = 3
WALL = 4
FENCE = 5
POLE = 6
TRAFFIC_LIGHT = 7
SIGN = 8
VEGETATION = 9
TERRAIN = 10
SKY = 11
PEDESTRIAN = 12
RIDER = 13
CAR = 14
TRUCK = 15
BUS = 16
TRAIN = 17
MOTORCYCLE = 18
BICYCLE = 19
STATIC = 20
ROAD_LINE = 24
GUARD_RAIL = 28

#: What each label of CARLA 0.8 stands for, in the order of their numbers.
_OF_CARLA08 = (
    (NOTHING, SKY),
    (BUILDING,),
    (FENCE, GUARD_RAIL),
    (TERRAIN, STATIC),
    (PEDESTRIAN,),
    (POLE,),
    (ROAD_LINE,),
    (ROAD,),
    (SIDEWALK,),
    (VEGETATION,),
    (RIDER, CAR, TRUCK, BUS, TRAIN, MOTORCYCLE, BICYCLE),
    (WALL,),
    (SIGN, TRAFFIC_LIGHT),
)
_OTHER_IN_CARLA08 = 3


def _carla08_labels() -> np.ndarray:
    table = np.full(256, _OTHER_IN_CARLA08, np.uint8)
    for label, meanings in enumerate(_OF_CARLA08):
        table[list(meanings)] = label
    return table


#: CARLA 0.8's label for each of the 256 values that one of 0.9 can have.
TO_CARLA08 = _carla08_labels()
