"""The sensors that follow from the true state of a world, and so work on every backend. Start with `state.py`.

Those that need the scenery, such as cameras, are simulated by a backend.
"""
