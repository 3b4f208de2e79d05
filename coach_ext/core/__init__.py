"""Private. Spaces, step counts, schedules, errors and files."""
