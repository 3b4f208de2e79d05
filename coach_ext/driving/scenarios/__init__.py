"""The Leaderboard's scenarios: what is scripted to happen along a route, such as a walker who steps into the road.

It may import `roads`, `world` and what lies below those, and no backend or expert. Start with `scenario.py`, which
says what a scenario is. `staging.py` lists the types, and finds a route's scenarios their places.
"""
