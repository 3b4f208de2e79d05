"""What is scripted to happen along a route. Start with `scenario.py`."""
