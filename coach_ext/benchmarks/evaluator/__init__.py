"""Lets an official evaluator of the Leaderboard or of Bench2Drive judge a driver, on our server or on a real CARLA.

The evaluator's code is the user's, and runs in a Python of its own, once for each route. Start reading at `run.py`.
"""
