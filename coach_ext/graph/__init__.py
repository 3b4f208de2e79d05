"""Private. Builds and runs an experiment: schedule, run folder, checkpoints, logs."""
