"""Private. The `builtin` backend: a CPU simulator of many independent worlds."""
