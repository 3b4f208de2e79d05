"""The pages of the manual that come from the code. Each module makes one, and `tables.py` serves them all."""
