"""Decides where work is done: in this process, in others on this machine, or on Ray.

It imports only `core`, though the layers from `environments` down are open to it (see pyproject.toml). Ray itself is
imported at its first use.

Start with `open_pool` and `Pool.spread` in `pool.py`. `local.py` does the same without Ray, for the simulator.
"""
