"""Each runs in a peer's own environment, takes a JSON argument, and prints one rate for each line of input."""
