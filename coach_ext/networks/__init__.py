"""Private. Embedders, middleware and heads: how a preset declares them, and how they are built and trained in Keras.

This package may import `data`, `filters` and `core`. It takes TensorFlow and Keras from `framework.py` alone, which
loads them at their first use.

Read it in the order in which a network comes about. `parameters.py`, `layers.py` and `heads/` are what a preset
declares. `layout.py` works out every shape without TensorFlow, `network.py` builds the Keras models, and `learner.py`
trains and exports them.
"""
