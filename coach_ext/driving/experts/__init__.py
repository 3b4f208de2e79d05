"""The scripted drivers, who label demonstrations and give the benchmarks a baseline. They read the world's true state.

It may import `navigator`, `traffic_rules`, `roads` and what lies below those, and no backend, so an expert drives on
any of them. Start with `pilots.py`, which decides for one car. `drivers.py` puts a pilot in every slot.
"""
