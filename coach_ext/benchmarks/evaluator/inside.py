"""Runs an official evaluator in its own Python, which may be as old as 3.7 and has no coach-ext.

    python inside.py HEARTBEAT CACHE_FOLDER EVALUATOR_FILE ARGUMENTS...

Nothing is changed of how the evaluator drives or judges. It is only kept from starting and killing servers.
"""

from __future__ import annotations

import gc
import importlib
import os
import pathlib
import sys
import threading
import time
import types
from unittest import mock
from xml.etree import ElementTree

_HEARTBEAT_S = 1.0


def _load_client(cache_folder: str) -> None:
    """Have CARLA's client keep the server's files in this folder. It notes the home folder as it is imported.

    It writes those files in place, and crashes on one that another client is still writing or was killed in writing.
    """
    with mock.patch.dict(os.environ, HOME=cache_folder):
        importlib.import_module("carla")


def _restore_getchildren() -> None:
    """Route parsers call this method, which Python 3.9 has removed. A built-in class takes none in the usual way."""
    (attributes,) = gc.get_referents(vars(ElementTree.Element))
    attributes.setdefault("getchildren", lambda element: list(element))


def _leave_servers_alone(evaluator: types.ModuleType) -> None:
    """Bench2Drive's evaluator starts a server, waits a minute for it, and after a crash kills processes by name."""
    no_process = types.SimpleNamespace(pid=None, returncode=None)
    replacements = {
        "find_free_port": lambda port: port,
        "subprocess": types.SimpleNamespace(Popen=lambda *_, **__: no_process),
        "atexit": types.SimpleNamespace(register=lambda *_: None),
        "time": types.SimpleNamespace(**{**vars(time), "sleep": lambda seconds: time.sleep(min(seconds, 0.5))}),
    }
    vars(evaluator).update({name: value for name, value in replacements.items() if hasattr(evaluator, name)})


def _let_it_find_its_weathers(evaluator: types.ModuleType, root: pathlib.Path) -> None:
    """Bench2Drive's evaluator looks for a table of weathers under the working folder, which must stay the agent's."""
    look_up = getattr(evaluator, "get_weather_id", None)
    if not look_up:
        return

    def look_up_in_root(weather: object) -> object:
        working_folder = pathlib.Path.cwd()
        os.chdir(root)
        try:
            return look_up(weather)
        finally:
            os.chdir(working_folder)

    vars(evaluator)["get_weather_id"] = look_up_in_root


def _beat(path: pathlib.Path) -> None:
    """Write the route's time to a file whenever it has moved on, so that a hang shows."""
    clock = importlib.import_module("srunner.scenariomanager.timer").GameTime
    written = None
    while True:
        seconds = clock.get_time()
        if seconds != written:
            path.write_text(str(seconds))
            written = seconds
        time.sleep(_HEARTBEAT_S)


def main() -> None:
    heartbeat = pathlib.Path(sys.argv[1]).resolve()
    cache_folder = sys.argv[2]
    file = pathlib.Path(sys.argv[3])
    sys.argv = sys.argv[3:]
    sys.path[0] = str(file.parent)
    _load_client(cache_folder)
    _restore_getchildren()
    evaluator = importlib.import_module(file.stem)
    _leave_servers_alone(evaluator)
    _let_it_find_its_weathers(evaluator, root=file.absolute().parents[2])
    threading.Thread(target=_beat, args=(heartbeat,), daemon=True).start()
    evaluator.main()


if __name__ == "__main__":
    main()
