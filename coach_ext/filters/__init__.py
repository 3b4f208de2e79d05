"""Private. Filters transform spaces as well as data."""
