"""Private. One module per algorithm."""
