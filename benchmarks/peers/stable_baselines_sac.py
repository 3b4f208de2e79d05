"""Stable-Baselines3's SAC on Pendulum: one update for each step of play."""

import json
import sys
import time

from stable_baselines3 import SAC


def main() -> None:
    job = json.loads(sys.argv[1])
    agent = SAC(
        "MlpPolicy", "Pendulum-v1", batch_size=job["batch"], learning_starts=0, policy_kwargs={"net_arch": job["units"]}
    )
    for _ in sys.stdin:
        began = time.perf_counter()
        agent.learn(job["steps"], reset_num_timesteps=False)
        updates_per_s = job["steps"] / (time.perf_counter() - began)
        print(updates_per_s, flush=True)


if __name__ == "__main__":
    main()
