"""The client of CARLA 0.9. It uses the official `carla` package, in a child process since that can crash natively.

It may import `carla.remote`, `carla.server09.wire`, `driving` and the packages below that. `kind.py`, `client.py` and
`probe.py` run in the parent, and never import the official package. Start with `client.py`, and follow its calls
through `child.py` to `session.py`.
"""
