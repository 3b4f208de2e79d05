"""The expert drives 64 cars in NoCrash's regular traffic. It runs on the present code, and on the first release's."""

import itertools
import json
import sys
import time
from pkgutil import resolve_name

import coach_ext
from coach_ext.core.driving_spaces import CAMERA, corl2017_image_space
from coach_ext.driving.environment import DrivingEnvironment
from coach_ext.driving.suites import suite_town
from coach_ext.environments.loop import play

if __name__ == "__main__":
    job = json.loads(sys.argv[1])
    simulator, expert, suite_episodes = (resolve_name(f"coach_ext.driving.{name}") for name in job["names"])
    town = suite_town(suite := coach_ext.NoCrash(job["town"], tasks=["regular"]))
    episodes = itertools.cycle(trial.episode for trial in suite_episodes(suite, 0))
    environment = DrivingEnvironment(town, simulator(town, {CAMERA: corl2017_image_space()}, 64))
    steps = play(environment, expert(environment), episodes)
    for _ in sys.stdin:
        began = time.perf_counter()
        frames = sum(len(step.slots) for step in itertools.islice(steps, job["steps"]))
        print(frames / (time.perf_counter() - began), flush=True)
