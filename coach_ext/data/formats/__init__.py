"""Other projects' formats of recordings, by family, each with its exporter if it has one.

Start with `common/recording.py`, which is the interface of an importer, and `registry.py`, which lists them.
"""
