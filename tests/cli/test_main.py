import pytest

from coach_ext.cli.arguments import COMMANDS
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
