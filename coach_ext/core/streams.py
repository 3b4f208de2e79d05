"""Independent streams of random numbers from one seed."""

import enum

import numpy as np


class Stream(enum.IntEnum):
    """The base of a list of all that draws from one kind of seed. Changing a member's number changes results."""

    def of(self, seed: int, *more: int) -> np.random.Generator:
        """Return this stream's generator for a seed. `more` tell its parts apart, such as its intervals."""
        return np.random.default_rng([seed, self.value, *more])
