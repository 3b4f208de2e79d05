"""The CARLA Leaderboard: its route files, its criteria, its scores and its results file."""
