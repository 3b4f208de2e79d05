"""Turns a preset into a run: it checks the preset, trains on its schedule, and keeps the run folder and checkpoints.

It may import `agents` and every layer below that, but not `loader` or a layer above it (see pyproject.toml).

Start with `manager.py`, the object that a preset ends with. `plan.py` checks it as a whole, `training.py` holds a run
from start to end, and `trainer.py` holds the loop in the middle.
"""
