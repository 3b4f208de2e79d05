"""The client of CARLA 0.9. It uses the official `carla` package, in a child process since that can crash natively.

It may import `carla.remote`, `driving` and the packages below that. `kind.py` and `client.py` run in the parent, and
never import the official package. Start with `client.py`, and follow its calls through `child.py` to `session.py`.
"""
