"""Private. One module per foreign recording format."""
