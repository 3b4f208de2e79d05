"""Shows finished work: it compares experiments over their seeds, and writes one HTML page about runs and benchmarks.

The package is private. It may import `loader` and every layer below that, but not `sweep`, `api` or `cli` (see
pyproject.toml). It reads what runs and benchmarks have stored, and trains nothing.

Start with `methods.py`, which says what a method and a seed are, and then `compare.py`, which is `coach compare`:
`experiments.py` sorts folders into methods, `scores.py` and `comparison.py` score them, and `tables.py` and
`formats.py` show the scores. `page.py` is `coach report`. It reads through `sources.py`, and draws with `figures.py`
and `town.py`.
"""
