"""CARLA 0.8's semantic labels, which the segmentation cameras of every backend give."""

NOTHING = 0
BUILDING = 1
FENCE = 2
OTHER = 3
PEDESTRIAN = 4
POLE = 5
ROAD_LINE = 6
ROAD = 7
SIDEWALK = 8
VEGETATION = 9
VEHICLE = 10
WALL = 11
SIGN = 12
