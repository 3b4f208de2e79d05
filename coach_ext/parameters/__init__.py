"""Private home of what presets declare; import the classes from `coach_ext`."""
