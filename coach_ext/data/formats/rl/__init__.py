"""Trajectories that libraries for reinforcement and imitation learning store."""
