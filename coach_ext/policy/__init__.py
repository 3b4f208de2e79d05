"""Private. A trained policy: how it is stored, how it acts on ONNX Runtime, and how it is exported.

It may import `parameters`, `networks`, `data`, `filters` and `core`. Only `tflite.py` needs TensorFlow.

Start with `spec.py`, which says what a policy is besides its weights. `runtime.py` acts by a spec, and `saved.py`
writes and reads the file. `standalone.py` and `tflite.py` export it.
"""
