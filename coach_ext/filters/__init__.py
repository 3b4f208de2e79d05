"""Private. What happens to data round a network: filters of observations and of actions, and augmentation.

An observation filter transforms a space as well as its data, so a misfit is found before any data flows. This package
computes with NumPy and OpenCV, and may import only `core`.

Start with `ObservationFilter` in `observation.py`, and then `pipeline.py`, which chains such filters. `action.py` has
the filters after the network. The two kinds of augmentation change training batches only.
"""
