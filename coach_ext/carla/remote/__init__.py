"""What the backends of both generations of CARLA share: servers that are started, watched and restarted.

It may import `driving` and the packages below that, but neither `carla08` nor `carla09`.
Start with `connection.py`. Then read `station.py`, which keeps one server alive, and `backend.py`, which joins several.
"""
