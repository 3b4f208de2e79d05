"""Docker's script against a fake `docker`, the Compose file, and what is said to an Intel Mac."""

import os
import platform
import subprocess
import sys
from pathlib import Path

import pytest

from coach_ext.benchmarks.backends import BackendChoice
from coach_ext.benchmarks.checkup import check_backend
from coach_ext.driving.roads.town import baked_town
from coach_ext.policy.saved import SHIPPED
from tests.support import ROOT, coach

FAKE_DOCKER = """#!/bin/sh
shift 7
echo "$1" >> calls
case $1 in
    run) echo "$DRIVER" > driver; exit "$RUN_STATUS" ;;
    logs) echo "no Vulkan driver in $4" ;;
    down) exit 9 ;;
esac
"""


def evaluate(folder, profile, status, policy="best.ckpt"):
    (folder / "docker").write_text(FAKE_DOCKER)
    (folder / "docker").chmod(0o755)
    (folder / "best.ckpt").touch()
    environment = os.environ | {"PATH": f"{folder}{os.pathsep}{os.environ['PATH']}", "RUN_STATUS": str(status)}
    command = ["sh", ROOT / "docker" / "evaluate.sh", profile, policy, "my results"]
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert done.returncode == status
    return (folder / "calls").read_text().split(), done.stderr


@pytest.mark.parametrize(("profile", "status"), [("carla09", 1), ("carla08", 2), ("carla09", 0), ("carla08", 130)])
def test_the_servers_log_is_kept_and_shown_on_failure(tmp_path, profile, status):
    calls, errors = evaluate(tmp_path, profile, status)
    log = tmp_path / "my results" / f"{profile}-server.log"
    assert (calls, log.read_text()) == (["run", "logs", "down"], f"no Vulkan driver in {profile}-server\n")
    assert (str(log) in errors and log.read_text() in errors) == (status in (1, 2))


def test_the_builtin_profile_has_no_server_log(tmp_path):
    assert evaluate(tmp_path, "builtin", 1) == (["run", "down"], "")


@pytest.mark.parametrize(("policy", "driver"), [("best.ckpt", "/policy"), *((name, name) for name in SHIPPED)])
def test_the_pretrained_driver_is_the_images_own(tmp_path, policy, driver):
    (tmp_path / "pretrained").mkdir()  # As an earlier evaluation's results may be called.
    evaluate(tmp_path, "builtin", 0, policy)
    assert (tmp_path / "driver").read_text().strip() == driver


def test_composes_servers_get_a_graphics_driver_and_wait_for_us():
    services = pytest.importorskip("yaml").safe_load((ROOT / "docker" / "compose.yaml").read_text())["services"]
    old, new = services["carla08-server"], services["carla09-server"]
    for server in (old, new):
        assert (server["runtime"], server["environment"]["NVIDIA_DRIVER_CAPABILITIES"]) == ("nvidia", "all")
        assert server["environment"]["NVIDIA_VISIBLE_DEVICES"] == "${NVIDIA_VISIBLE_DEVICES:-all}"
    (settings,) = old["volumes"]
    assert f"-carla-settings={os.path.relpath(settings['target'], old['working_dir'])}" in old["command"]
    assert "[CARLA/Server]\nServerTimeOut=86400000\n" in (ROOT / "docker" / settings["source"]).read_text()


def test_make_stops_an_intel_mac_before_installing(tmp_path):
    (tmp_path / "platform.py").write_text("system, machine = lambda: 'Darwin', lambda: 'x86_64'\n")
    command = ["make", "--file", ROOT / "Makefile", f"PYTHON={sys.executable}", ".venv/bin/python"]
    done = subprocess.run(command, env=os.environ | {"PYTHONPATH": str(tmp_path)}, capture_output=True, text=True)
    assert (done.returncode, "not made for Intel Macs" in done.stderr) == (2, True)
    assert not (tmp_path / ".venv").exists()


@pytest.mark.parametrize(("machine", "remedy"), [("x86_64", "not made for Intel Macs"), ("arm64", "--force-reinstall")])
def test_the_doctor_does_not_ask_an_intel_mac_to_reinstall(monkeypatch, machine, remedy):
    monkeypatch.setattr("coach_ext.cli.doctor._TENSORFLOW_PROBE", "raise SystemExit('no tensorflow')")
    monkeypatch.setattr(platform, "system", lambda: "Darwin")
    monkeypatch.setattr(platform, "machine", lambda: machine)
    assert remedy in coach("doctor", status=1).output


def test_the_doctors_drive_works_in_a_town_without_start_spots():
    findings = list(check_backend(BackendChoice(), baked_town("Town07"), Path()))
    assert [(item.subject, item.remedy) for item in findings[1:]] == [("frames", None), ("step and units", None)]


def test_the_served_profile_needs_no_gpu_and_publishes_no_port(tmp_path):
    services = pytest.importorskip("yaml").safe_load((ROOT / "docker" / "compose.yaml").read_text())["services"]
    server = services["served09-server"]
    assert {"runtime", "ports"}.isdisjoint(server)
    assert server["command"][:3] == ["serve", "--carla", "0.9.16"]
    assert "served09-server" in services["served09"]["entrypoint"]
    assert evaluate(tmp_path, "served09", 0)[0] == ["run", "logs", "down"]
