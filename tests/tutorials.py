"""Follows the tutorials of the manual, with less training than they ask for."""

import re
import shlex
from pathlib import Path

from tests.support import ROOT, coach

#: These need CARLA's client, so tests/served follows them.
WITH_CARLA = ("bench2drive", "carla-script")
BRIEF = "improve_steps=TrainingSteps(2); evaluation_steps=EnvironmentEpisodes(0)"
BRIEF_IN_TOWN = (
    f"{BRIEF}; env_params.recording.frames=1500; env_params.recording.scenery_layouts=1; vis_params.dump_mp4=False"
)
SHORT_TEST = (
    "env_params.test_suite=DrivingSuite('Short', 'Town02', [DrivingTask('across', [(38, 34), (4, 2)])], weathers=[1], "
    "time_limit_speed_mps=1000, extra_time_s=1)"
)
BRIEF_BY_PRESET = {
    "Driving_BC": BRIEF,
    "CARLA_Path": (
        f"{BRIEF_IN_TOWN}; env_params.recording.frames=4000; env_params.recording.towns=['Town05']; "
        "env_params.recording.variety=0; env_params.recording.scenarios_per_km=0; env_params.test_suite=None; "
        "agent_params.memory.validation_share=0.1"
    ),
}


def text_of(name):
    return (ROOT / "docs" / "tutorials" / f"{name}.md").read_text()


def save_files(name):
    for file, source in re.findall(r"Save\sthis\sas\s`(.*?)`:\n\n```python\n(.*?)```", text_of(name), re.DOTALL):
        Path(file).write_text(source)


def shell_lines(name):
    return "".join(re.findall(r"```sh\n(.*?)```", text_of(name), re.DOTALL)).splitlines()


def shortened(words):
    """The same command, with less training, fewer seeds or less filming."""
    if words[0] == "-p":
        words = ["0,1" if word == "0,1,2" else word for word in words]
        return [*words, "-cp", BRIEF_BY_PRESET.get(words[1], f"{BRIEF_IN_TOWN}; {SHORT_TEST}")]
    if words[:2] == ["watch", "pretrained"]:
        return [*words, "--tasks", "straight", "--episode", "1"]
    return [*words, "--videos", "0"] if words[0] == "report" else words


def run_coach(line):
    program, *words = shlex.split(line)
    words = [str(found) for word in words for found in (Path().glob(word) if word.endswith("*") else [word])]
    assert program == "coach"
    coach(*shortened(words))
    assert "-o" not in words or Path(words[words.index("-o") + 1]).exists()
