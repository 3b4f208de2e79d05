"""Scripted drivers, who read the true state of the world. Start with `pilots.py`."""
