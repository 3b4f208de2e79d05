"""Rates that are measured in turns, since a shared machine's speed drifts. A ratio is the median of the turns' own."""

import contextlib
import json
import os
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from subprocess import PIPE
from typing import Any

_ENVIRONMENT = dict(os.environ)  # From before coach-ext sets up its TensorFlow.
Rate = Callable[[], float]


def timed(step: Callable[[], object], steps: int, amount: float = 1) -> Rate:
    def rate() -> float:
        began = time.perf_counter()
        for _ in range(steps):
            step()
        return steps * amount / (time.perf_counter() - began)

    return rate


@contextlib.contextmanager
def peer(python: Path | str, script: str, job: dict[str, Any]) -> Iterator[Rate]:
    """A script of peers/, which answers each line of its input with a rate."""
    command = [str(python), str(Path(__file__).with_name("peers") / script), json.dumps(job)]
    with (
        tempfile.TemporaryFile("w+") as errors,
        subprocess.Popen(command, bufsize=0, stdin=PIPE, stdout=PIPE, stderr=errors, env=_ENVIRONMENT) as process,
    ):

        def rate() -> float:
            assert process.stdin and process.stdout
            with contextlib.suppress(BrokenPipeError):  # Its errors say more.
                process.stdin.write(b"\n")
            for line in process.stdout:
                with contextlib.suppress(ValueError):
                    return float(line)
            errors.seek(0)
            raise SystemExit(errors.read())

        yield rate


def compare(title: str, rates: dict[str, Rate], count: int = 3) -> float:
    """Returns the first's median rate."""
    turns = [[rate() for rate in rates.values()] for _ in range(count + 1)][1:]  # The first compiles.
    print(title)
    for index, name in enumerate(rates):
        ratio = statistics.median(turn[0] / turn[index] for turn in turns)
        found = ", ".join(f"{turn[index]:.0f}" for turn in turns)
        comparison = f"; coach-ext is {ratio:.2f} times that" if index else ""
        print(f"  {name}: {found}{comparison}", flush=True)
    return statistics.median(turn[0] for turn in turns)
