"""Private. The learning algorithms, each of which turns a checked preset into a model that a run trains.

Start with `base.py`, which has the `Agent` interface and the `Plan` that an agent is given. `registry.py` finds the
agent of a preset. The algorithms are in `imitation/`, `rl/` and `evolution/`.

This package may import `domains` and every layer below it, and nothing from `graph` upwards.
"""
