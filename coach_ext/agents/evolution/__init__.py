"""Private. Evolution strategies."""
