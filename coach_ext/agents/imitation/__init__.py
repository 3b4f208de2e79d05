"""Private. The agents that learn from demonstrations: behaviour cloning, CIL, DAgger and GAIL.

Start with `agent.py`, the one cloning agent. It draws its batches from `demonstrations.py`, or for driving from
`drives.py`, and `dagger.py` adds rounds to them. `gail.py` is apart from these, and builds on SAC.

This package may import `agents.base`, `agents.rl`, and the layers from `domains` downwards.
"""
