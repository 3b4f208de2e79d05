"""Private. The acting loop, exploration, and the environments of Gymnasium, Atari and PettingZoo.

It may import `policy`, `parameters`, `networks`, `data`, `filters` and `core`. It knows nothing of driving.

Start with `loop.py`, which says what an environment and an actor are, and lets one act in the other. `levels.py` makes
the environment that a preset names, and `vector.py` fits copies of it to the loop.
"""
