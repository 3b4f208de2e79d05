"""Ray Tune over presets."""
