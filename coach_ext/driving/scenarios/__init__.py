"""The Leaderboard's scenarios: what is scripted to happen along a route, such as a walker who steps into the road.

It may import `waypoint`, `roads`, `world` and what lies below those, and no backend or expert. Start with
`scenario.py`, which says what a scenario is, and `stage.py`, which has what one can do. `official/` has the types.
`staging.py` finds a route's scenarios their places, and `director.py` plays them.
"""
