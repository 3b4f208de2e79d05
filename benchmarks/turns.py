"""Rates that are measured in turns, since a shared machine's speed drifts. A ratio is the median of the turns' own."""

import contextlib
import json
import os
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from subprocess import PIPE

#: The peers get the variables from before coach-ext sets up its TensorFlow, so import this module first.
_ENVIRONMENT = dict(os.environ)
#: Each call does the work once more, and returns how much of it was done per second.
Rate = Callable[[], float]


def timed(step: Callable[[], object], steps: int, amount_per_step: float = 1) -> Rate:
    """Return a rate that calls `step` so many times. A step does `amount_per_step` of work, such as so many samples."""

    def rate() -> float:
        began = time.perf_counter()
        for _ in range(steps):
            step()
        return steps * amount_per_step / (time.perf_counter() - began)

    return rate


@contextlib.contextmanager
def peer(python: Path | str, script: str, job: Mapping[str, object]) -> Iterator[Rate]:
    """Start a script of peers/ with another interpreter, and yield its rate. If it dies, exit with its errors.

    The script gets `job` as JSON, and answers each line of its input with a rate.
    """
    script_path = Path(__file__).with_name("peers") / script
    command = [str(python), str(script_path), json.dumps(job)]
    with (
        tempfile.TemporaryFile("w+") as errors,
        subprocess.Popen(command, bufsize=0, stdin=PIPE, stdout=PIPE, stderr=errors, env=_ENVIRONMENT) as process,
    ):

        def rate() -> float:
            assert process.stdin and process.stdout
            with contextlib.suppress(BrokenPipeError):  # The peer has died, and its own errors say more.
                process.stdin.write(b"\n")
            for line in process.stdout:
                with contextlib.suppress(ValueError):  # Its libraries may print other lines.
                    return float(line)
            errors.seek(0)
            raise SystemExit(errors.read())

        yield rate


def _rounded(rate: float) -> str:
    return f"{rate:.0f}" if rate >= 10 else f"{rate:.2f}"


def _take_turn(rates: Mapping[str, Rate]) -> dict[str, float]:
    return {name: rate() for name, rate in rates.items()}


def compare(title: str, rates: Mapping[str, Rate], count: int = 3) -> float:
    """Measure the rates in `count` turns, and print them. The first is coach-ext's, whose median is returned."""
    _take_turn(rates)  # The first turn compiles, so it does not count.
    turns = [_take_turn(rates) for _ in range(count)]
    ours = next(iter(rates))
    print(title)
    for name in rates:
        line = f"  {name}: " + ", ".join(_rounded(turn[name]) for turn in turns)
        if name != ours:
            ratio = statistics.median(turn[ours] / turn[name] for turn in turns)
            line += f"; coach-ext is {ratio:.2f} times that"
        print(line, flush=True)
    return statistics.median(turn[ours] for turn in turns)
