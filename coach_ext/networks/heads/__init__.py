"""Private. The heads: what a network predicts, and how each prediction is learnt.

As a part of `networks`, this package may import `data`, `filters` and `core`. Of its parent it needs only the layers
and `framework.py`.

Start with `Head` in `base.py`, which is the interface, and then `regression.py`, which has the plainest heads.
"""
