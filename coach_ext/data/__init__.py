"""What agents learn from: datasets on disk, the recordings that are converted into them, and replay buffers.

The package is private. Of the other layers it may import only `filters` and `core`, so it knows nothing of networks,
environments or agents.

Start with `manifest.py`, which says what a dataset folder holds. `writer.py` writes such a folder, `dataset.py` reads
it, and `sampling.py` chooses the frames to train on. `convert.py` turns a recording into a dataset, with the importers
in `formats`. `replay_buffer.py` holds the experience of reinforcement learning, and can be read by itself.
"""
