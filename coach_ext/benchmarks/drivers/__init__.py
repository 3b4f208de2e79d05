"""Private. Whoever is at the wheel: the expert, a policy or a person."""
