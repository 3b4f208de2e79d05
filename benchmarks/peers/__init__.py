"""Scripts that time other frameworks, each in that framework's own environment, for `turns.peer`.

A script takes a job as a JSON argument. For each line of its input, it does the job and prints its rate.
"""
