"""Private. Saved policies and their runtime."""
