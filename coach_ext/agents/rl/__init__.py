"""Private. The agents that learn from rewards."""
