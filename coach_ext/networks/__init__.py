"""Private. Embedders, middleware and heads, built into Keras models."""
