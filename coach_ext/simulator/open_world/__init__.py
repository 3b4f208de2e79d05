"""A world with no ego vehicle, no traffic and no route, whose bodies are all placed and steered from outside.

It is what a CARLA 0.9 server simulates. Its cars, scenery and sensors are those of the rest of the simulator. Start
reading at `world.py`.
"""
