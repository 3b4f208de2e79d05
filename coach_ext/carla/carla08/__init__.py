"""CARLA 0.8's protocol: our client of it, and a server that puts the built-in simulator behind it.

It may import `carla.remote`, `driving` and the packages below that. Only `server.py` may import `simulator`.
Start with `messages.py`, which describes the protocol. Then read `client.py` or `server.py`.
"""
