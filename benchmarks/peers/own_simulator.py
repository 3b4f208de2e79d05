"""The built-in simulator on one core, with the expert at the wheel of 32 cars."""

import itertools
import json
import sys
import time

import coach_ext
from coach_ext.benchmarks.environment import DrivingEnvironment
from coach_ext.benchmarks.suite_plan import suite_town
from coach_ext.benchmarks.suites import suite_plan
from coach_ext.core.machine import limit_cores
from coach_ext.driving.experts.drivers import Expert
from coach_ext.environments.loop import play
from coach_ext.filters.pipeline import Pipeline
from coach_ext.simulator.backend import Simulator

_CARS = 32


def main() -> None:
    job = json.loads(sys.argv[1])
    limit_cores(1)
    sensors = [getattr(coach_ext, kind)(**fields) for kind, fields in job["sensors"]]
    pipelines = {f"sensor {index}": Pipeline(sensor.space, {}, sensor) for index, sensor in enumerate(sensors)}
    suite = coach_ext.NoCrash("Town01", tasks=["regular"])
    town = suite_town(suite)
    environment = DrivingEnvironment(town, Simulator(town, pipelines, _CARS), pipelines)
    steps = play(environment, Expert(environment), itertools.cycle(suite_plan(suite).episodes(job["seed"])))
    for _ in sys.stdin:
        began = time.perf_counter()
        count = 0
        while time.perf_counter() - began < job["seconds"]:
            count += len(next(steps).slots)
        print(count / (time.perf_counter() - began), flush=True)


if __name__ == "__main__":
    main()
