"""The sensors that need the scenery, and so have to be simulated. Start with `registry.py`."""
