"""Runs commands that are sent a signal at a chosen write. Each is a fork, so that TensorFlow is imported once.

A line of input is JSON: the folder, the words, the signal, and the number of the write, or [the number of a boundary].
The answer is the exit status. A boundary is the start or the end of one of `PHASES`, and boundaries.txt lists them.
"""

import json
import os
import pkgutil
import re
import signal
import sys
import threading
from pathlib import Path

from coach_ext.cli.main import main
from coach_ext.data import writer

if "tensorflow" in sys.argv:
    import coach_ext.networks.framework

    coach_ext.networks.framework.start()
    import coach_ext.graph.training

writer._COMMIT_SECONDS = 0  # Every moment of a long recording, in a short one.
signal.signal(signal.SIGINT, signal.default_int_handler)  # A shell ignores it for its background jobs.


PHASES = (
    "coach_ext.graph.training:load_start",
    "coach_ext.graph.trainer:Trainer.begin",
    "coach_ext.graph.trainer:Trainer._train_once",
    "coach_ext.agents.imitation.agent:ImitationAgent.validate",
    "coach_ext.agents.imitation.agent:ImitationAgent.finish",
    "coach_ext.agents.imitation.dagger:Rounds.play",
    "coach_ext.graph.run:Run.evaluate",
    "coach_ext.graph.trainer:write_checkpoint",
    "coach_ext.graph.trainer:copy_whole",
    "coach_ext.graph.training:_test_best_policy",
)


def doom_at_boundary(signal_number, number):
    passed = []

    def reach(name):
        passed.append(name)
        Path("boundaries.txt").write_text("\n".join(passed))
        if len(passed) == number + 1:
            signal.raise_signal(signal_number)

    def watched(function):
        def call(*arguments, **keywords):
            reach(f"before {function.__name__}")
            result = function(*arguments, **keywords)
            reach(f"after {function.__name__}")
            return result

        return call

    for phase in PHASES:
        holder, name = re.split(r"[.:](?=\w+$)", phase)
        setattr(pkgutil.resolve_name(holder), name, watched(pkgutil.resolve_name(phase)))


def doom(signal_number, writes_left, folder):
    def watch(event, arguments):
        nonlocal writes_left
        is_write = event in ("os.rename", "os.truncate") or (
            event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR)
        )
        if is_write and str(Path(str(arguments[0])).absolute()).startswith(folder):
            writes_left -= 1
            if writes_left == 0:  # From another thread, so that it lands in or just after the write.
                threading.Timer(0.0003, os.kill, (os.getpid(), signal_number)).start()

    sys.addaudithook(watch)


for line in sys.stdin:
    folder, words, signal_number, write = json.loads(line)
    if not (child := os.fork()):
        os.chdir(folder)
        for descriptor, name in ((1, "output.txt"), (2, "errors.txt")):
            os.dup2(os.open(name, os.O_WRONLY | os.O_CREAT | os.O_TRUNC), descriptor)
        if isinstance(write, list):
            doom_at_boundary(signal_number, *write)
        else:
            doom(signal_number, write, folder)
        status = main(words)
        sys.stdout.flush()
        os._exit(status)
    print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), flush=True)
