"""Writes a CarlaUE4.sh that starts this server, for tools that start CARLA themselves."""

import shlex
import sys
from collections.abc import Sequence
from pathlib import Path

from coach_ext.carla.remote.launcher import SCRIPT
from coach_ext.core.errors import InputError
from coach_ext.core.files import make_parent, write_output

_HEAD = "#!/bin/sh\n# `coach serve --launcher` wrote this. It starts the built-in simulator, and not CARLA.\n"
_BODY = """\
port={port}
# Of CARLA's arguments, the rest are on its graphics.
for argument in "$@"; do
    case "$argument" in
        -carla-rpc-port=* | -carla-port=* | -carla-world-port=* | -world-port=*) port="${{argument#*=}}" ;;
    esac
done
# A tool's own PYTHONPATH may hold a `carla` package for another Python.
PYTHONPATH={folder} exec {command} --port "$port"
"""


def write_launcher(folder: Path, arguments: Sequence[str], port: int) -> Path:
    """Write the script, and return its path. `arguments` are those of `coach serve`, and `port` is its default."""
    script = folder / SCRIPT
    make_parent(script)
    if script.exists() and not script.read_bytes().startswith(_HEAD.encode()):
        raise InputError(f"{script} exists, and may be that of a real CARLA. Choose another folder.")
    command = shlex.join([sys.executable, "-P", "-m", "coach_ext", "serve", *arguments])
    package_folder = shlex.quote(str(Path(__file__).parents[3]))
    write_output(script, _HEAD + _BODY.format(port=port, folder=package_folder, command=command))
    script.chmod(0o755)
    return script
