"""Private. The acting loop and exploration."""
