"""Finds and runs preset files, applies overrides, and knows Coach's old spellings.

It may import `graph` and every layer below that, but not `report` or a layer above it (see pyproject.toml).

Start with `load_preset` in `presets.py`. `overrides.py` applies -cp. The `coach_*.py` files let Coach's own presets
run: `coach_modules.py` supplies their import paths, and the other two hold what they find there.
"""
