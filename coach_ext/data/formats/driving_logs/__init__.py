"""Logs of real and model cars, and of other driving simulators."""
