"""Serves the built-in simulator over the protocol of CARLA 0.9, to CARLA's own client.

Maps, waypoints, the traffic manager and the walkers' navigation all run in that client. A server only moves bodies,
runs lights and sensors, and reports. The form of each message is that of LibCarla's `rpc` and `sensor` folders.

`listener.py` takes the calls, `world_calls.py` and `actor_calls.py` answer them, and `episode.py` ticks.
"""
