"""The background traffic of Leaderboard 2.x, which exists only round the ego vehicle.

`upkeep.py` adds and removes its cars, and `driving.py` moves them. Their numbers are those of scenario_runner's
background activity.
"""
