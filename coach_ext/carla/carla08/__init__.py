"""Private. CARLA 0.8's protocol: our client of it, and the built-in simulator behind it."""
