"""Private. What a network predicts, and how each prediction is learnt."""
