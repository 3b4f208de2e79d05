"""Private. CARLA 0.9, through its official package, in a child process."""
