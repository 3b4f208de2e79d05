"""Private. What every other package builds on: declared values, spaces, schedules, errors, files and the console.

It is the lowest layer, and imports no other package of coach-ext.

Start with `declared.py`, the base of all that a preset declares, and `spaces.py`, which says what an array means.
`errors.py` has the errors that reach a user, and `files.py` and `stored.py` write and read all that is kept.
"""
