"""Where an agent learns: a town, a Gymnasium task, or a dataset alone. The one recorder of datasets is here too.

It may import `benchmarks` and the packages below that. Start with `base.py`, and then `acting.py`.
"""
