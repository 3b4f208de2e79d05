"""Datasets that were recorded in CARLA."""
