"""The types of scenario of the Leaderboard and of Bench2Drive, under their official names.

Their distances, speeds and times are those of CARLA's scenario_runner. `catalogue.py` in the folder above lists them.
"""
