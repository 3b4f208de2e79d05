"""Route files, agents and results that are too large or empty get one message."""

from pathlib import Path

import pytest

from tests.driving.test_leaderboard import route_file
from tests.driving.test_leaderboard_agents import AGENT, SHORT
from tests.support import refusal


def refused(driver="forward"):
    message = refusal("benchmark", driver, "--suite", "routes.xml", "-o", "out")
    assert not Path("out").exists()
    return message


@pytest.mark.parametrize(
    ("routes", "message"),
    [
        ([SHORT] * 10_000, "the limit is 1,000"),
        ([SHORT * 9000], "the limit is 50 km"),
        ([SHORT * 500] * 80, "2,500 km"),
    ],
    ids=["many", "long", "long in all"],
)
def test_too_many_or_too_long_routes(routes, message):
    route_file(*[(keypoints, "") for keypoints in routes])
    assert message in refused()


def test_a_route_id_of_thousands_of_digits():
    path = Path(route_file((SHORT, "")))
    path.write_text(path.read_text().replace('id="0"', f'id="{"7" * 5000}"'))
    assert "more than 100 characters" in refused()


@pytest.mark.parametrize(
    ("old", "new"), [('"width": 40', '"width": float("inf")'), ('"yaw": 0', '"yaw": float("nan")')]
)
def test_a_camera_without_a_finite_number(old, new):
    route_file((SHORT, ""))
    Path("agent.py").write_text(AGENT.replace(old, new))
    assert "the sensor Front view" in refused("agent.py")


@pytest.mark.parametrize(
    ("source", "driver"),
    [
        (
            AGENT + "\nsensors = Mine.sensors\nMine.sensors = lambda self: "
            "[sensors(self)[0] | {'id': str(index), 'width': 4096, 'height': 4096} for index in range(200)]",
            "agent.py",
        ),
        (
            "from coach_ext import Camera\nclass Mine:\n    act = print\n"
            "    cameras = {f'view_{index}': Camera(height=4096, width=4096) for index in range(200)}",
            "agent.py:Mine",
        ),
    ],
    ids=["agent", "class"],
)
def test_cameras_that_are_too_large_together(source, driver):
    route_file((SHORT, ""))
    Path("agent.py").write_text(source)
    assert "256" in refused(driver)


def test_an_empty_results_file():
    Path("results.json").touch()
    assert "is empty" in refusal("report", "results.json")
