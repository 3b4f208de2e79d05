"""The tutorials that need CARLA's client."""

import re
import shlex
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from coach_ext.carla.remote.ports import free_ports
from tests.served.serving import install_evaluator, serving
from tests.tutorials import run_coach, save_files, shell_lines

ROUTE = """<route id="7" town="Town02"><waypoints>
<position x="40" y="109.5" z="0"/><position x="70" y="109.5" z="0"/></waypoints><scenarios/></route>"""
OTHER_TOWNS_ROUTE = """<route id="8" town="Town01"><waypoints>
<position x="120" y="133.5" z="0"/><position x="150" y="133.5" z="0"/></waypoints><scenarios/></route>"""


@pytest.mark.slow
def test_the_bench2drive_tutorial_ends_in_a_table_of_both_judges():
    Path("bench2drive220.xml").write_text(f"<routes>{ROUTE}{OTHER_TOWNS_ROUTE}</routes>")
    install_evaluator(Path("Bench2Drive"))
    python = Path("py310/bin/python")
    python.parent.mkdir(parents=True)
    python.write_text(f'#!/bin/sh\nexec {shlex.quote(sys.executable)} "$@"\n')
    python.chmod(0o755)
    for line in shell_lines("bench2drive"):
        run_coach(line)
    assert "shipped" in Path("table.md").read_text()
    assert "judged by the official evaluator" in Path("judges.md").read_text()


def test_the_carla_script_drives_and_saves_its_picture():
    save_files("carla-script")
    serve_line, script_line = shell_lines("carla-script")
    assert script_line == "python drive.py"
    version, town = re.fullmatch(r"coach serve --carla (\S+) --town (\S+) --port 2000", serve_line).groups()
    with serving(version, town=town) as server:
        script = Path("drive.py")
        script.write_text(script.read_text().replace("2000", str(server.port)).replace("8000", str(free_ports(1))))
        done = subprocess.run([sys.executable, script], capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stderr
    assert float(re.search(r"at (\S+) m/s", done.stdout)[1]) > 2
    assert np.asarray(Image.open("view.png"))[..., :3].std() > 10
