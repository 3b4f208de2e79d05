"""Towns: their lanes, their ground, and the routes through them. Every backend drives on these same roads.

It may import `core`, and of `driving` only `world`, `geometry` and `compiled`. A town must load without Numba and
SciPy, so that commands start quickly: only the modules that shape its ground and footprints import those at the top.

Start with `town.py`, and then `route.py`. `loading.py` opens a town, and `large_maps.py` cuts one out of a large map.
"""
