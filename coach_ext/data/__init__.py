"""Private. The dataset store and samplers."""
