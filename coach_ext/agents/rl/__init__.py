"""Private. The agents that learn from rewards, which mostly serve as teachers, and the random agent.

Start with `base.py`, which tells the agents with a replay buffer from those that learn once from each rollout. Each
algorithm has a module of its own, and `actor_critic.py` is the shortest that trains a network.

This package may import `agents.base`, and the layers from `domains` downwards.
"""
