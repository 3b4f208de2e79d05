"""The `coach` command. Each subcommand is a module with `add_arguments` and `run`, and does little but call a function.

It may import everything. Start reading at `main.py`.
"""
