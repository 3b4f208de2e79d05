"""Private. Evolution strategies, which improve a network by playing noisy copies of it, without a loss.

Start with `Evolution.train` in `nes.py`, which runs one generation.

This package may import `agents.base`, and the layers from `domains` downwards.
"""
