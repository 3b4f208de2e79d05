"""Private. The agents that learn from demonstrations."""
