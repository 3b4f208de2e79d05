"""Private. Runs a suite, stores its episodes and scores them."""
