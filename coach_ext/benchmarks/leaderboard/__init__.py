"""Private. The CARLA Leaderboard: its route files, scenarios, rules, results and agents."""
