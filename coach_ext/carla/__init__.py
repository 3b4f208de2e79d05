"""The backends that drive in CARLA 0.8 and 0.9, and the built-in simulator as a server of either protocol.

It may import `driving` and the packages below that. Only `carla08/server.py` and `server09` may import `simulator`.
Start with `remote/connection.py`, which is the interface that the clients of both generations implement.
"""
