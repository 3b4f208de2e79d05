"""The functions behind the commands that drive or record, and the town as a Gymnasium environment.

It may import everything but `cli`. Start reading at `benchmarking.py`. `options.py` declares each shared option once,
for its functions and its commands alike.
"""
