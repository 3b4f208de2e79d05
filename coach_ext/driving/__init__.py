"""The world's interface, and all that is written once above it: roads, sensors, scenarios, experts and the viewer.

It may import `environments` and the packages below that, and no backend. Start with `world.py`.
"""
