"""Episodes under a protocol: who drives them, what judges them, and how their records are stored and shown.

It may import the backends and `driving`. Start with `protocol.py`, and then `environment.py`.
"""
