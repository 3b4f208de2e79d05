"""Trains a preset under many settings on Ray Tune, and ranks the trials.

It may import `report`, `loader`, `graph` and every layer below those, but not `api` or `cli` (see pyproject.toml).

Start with `run_sweep` in `sweeping.py`. `space.py` draws the settings, `folder.py` keeps them on disk, and `tuning.py`
holds all that knows of Tune.
"""
