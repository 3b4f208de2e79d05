"""Private. What simulates a town: the built-in simulator, or a CARLA server."""
