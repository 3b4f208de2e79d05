"""Runs commands that are sent a signal at a chosen write. Each is a fork, so that TensorFlow is imported once.

A line of input is JSON: the folder, the words, the signal, and the number of the write. The answer is the exit status.
"""

import json
import os
import signal
import sys
import threading
from pathlib import Path

from coach_ext.cli.main import main
from coach_ext.data import writer

if "tensorflow" in sys.argv:
    import coach_ext.networks.framework

    coach_ext.networks.framework._start()

writer._COMMIT_SECONDS = 0  # Every moment of a long recording, in a short one.
signal.signal(signal.SIGINT, signal.default_int_handler)  # A shell ignores it for its background jobs.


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
        doom(signal_number, write, folder)
        status = main(words)
        sys.stdout.flush()
        os._exit(status)
    print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), flush=True)
