"""The town as a domain. Start with `domain.py`."""
