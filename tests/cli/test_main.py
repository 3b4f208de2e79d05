import subprocess
import sys

import pytest

from coach_ext.cli.commands import COMMANDS
from tests.support import coach, refusal


@pytest.mark.parametrize("command", COMMANDS)
def test_every_command_is_listed_and_has_help(command):
    assert f"coach {command}" in coach(status=2).output
    with pytest.raises(SystemExit, match="0"):
        coach(command, "--help")


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["benchmrak"], "Did you mean 'benchmark'"),
        (["-p", "CARLA_CIL", "--datset", "x"], "Did you mean '--dataset'"),
        (["-p", "CARLA_CIL", "--seed", "-1"], "not a whole number"),
        (["collect", "-p", "CARLA_CIL", "-o", "x", "--frames", "0"], "1 or more"),
        (["inspect", "absent[/red]"], "absent[/red] does not exist"),
        (["benchmark", "exprt", "-o", "x"], "Did you mean 'expert'"),
    ],
)
def test_wrong_input_gets_one_line(words, message):
    (line,) = refusal(*words).splitlines()
    assert message in line


def test_commands_that_only_read_load_nothing_heavy(dataset):
    commands = [
        ["-l"],
        ["check", "CARLA_CIL"],
        ["check", "CARLA_CIL_NES"],
        ["check", "CartPole_BC"],
        ["inspect", str(dataset)],
    ]
    heavy = {"tensorflow", "numba", "scipy", "ray", "h5py", "onnxruntime", "asyncio"}
    program = f"""
import sys
from coach_ext.cli.main import main
assert not any(map(main, {commands}))
assert not (loaded := sys.modules.keys() & {heavy}), loaded
"""
    outcome = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert (outcome.returncode, outcome.stderr) == (0, "")
