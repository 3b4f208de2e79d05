"""The clients of CARLA 0.8 and 0.9, and the built-in simulator as a server of CARLA's protocol.

Only a server may import `simulator`. Start with `remote/connection.py`.
"""
