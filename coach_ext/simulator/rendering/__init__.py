"""Private. The simulator's software renderer."""
