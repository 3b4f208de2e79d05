"""Private home of what presets declare; import the classes from `coach_ext`.

The classes are checked data, and run nothing. Start with `agent.py`, which has the base of all agents' parameters and
the agents that imitate. `teachers.py`, `continuous.py` and `evolution.py` have the other agents, `tasks.py` and
`driving.py` the environments, and `schedule.py` the order of a run.

This package may import only `networks`, `data`, `filters` and `core`.
"""
