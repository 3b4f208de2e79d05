import re
import runpy
from pathlib import Path

from coach_ext.loader.presets import shipped_presets
from tests.support import ROOT

SCRIPT = runpy.run_path(str(ROOT / "benchmarks" / "figures.py"))


def test_a_finished_measurement_is_kept_and_a_failed_one_is_repeated():
    measure, output = SCRIPT["measure"], Path("out")
    commands = ["echo once >> count", "test -e ready", "echo the figure"]
    assert not measure("a", commands, output, Path())
    assert [path.name for path in output.glob("a.*")] == ["a.failed"]
    (output / "work" / "ready").touch()
    assert measure("a", commands, output, Path()) and measure("a", commands, output, Path())
    assert (output / "work" / "count").read_text() == "once\nonce\n"
    assert "$ echo the figure\nthe figure\nIt took" in (output / "a.txt").read_text()


def test_every_script_and_preset_that_is_measured_exists():
    text = " ".join(command for commands in SCRIPT["MEASUREMENTS"].values() for command in commands)
    assert set(re.findall(r"benchmarks/(\w+\.py)", text)) < {path.name for path in (ROOT / "benchmarks").iterdir()}
    assert {"CARLA_Quick"} < set(re.findall(r"coach -p (\w+)", text)) < set(shipped_presets())
