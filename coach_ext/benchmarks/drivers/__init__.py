"""Whoever is at the wheel of a benchmark: a saved policy, a script, a Leaderboard agent or a user's own code."""
