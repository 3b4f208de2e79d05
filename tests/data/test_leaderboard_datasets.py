"""The datasets of carla_garage, Bench2Drive and COiLTRAiNE mean here what they mean to their authors."""

import dataclasses
import gzip
import json
import shutil
from collections.abc import Iterable
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from coach_ext import Longest6, convert, open_dataset
from coach_ext.benchmarks.drivers.agent_export import agent_settings
from coach_ext.benchmarks.leaderboard.suites import listed_routes
from coach_ext.core.command_timing import COMMAND_TIMINGS, CommandTiming
from coach_ext.core.driving_spaces import CAMERA, COMMAND, COMMAND_NAMES
from coach_ext.data import source_changes
from coach_ext.data.dataset import Store
from coach_ext.data.formats import registry
from coach_ext.data.formats.carla import bench2drive
from coach_ext.data.formats.common.recording import Options
from coach_ext.driving.navigator import Navigator
from coach_ext.policy.saved import read_policy
from tests.data import todays_recordings as made
from tests.data.recordings import write_picture
from tests.data.test_todays_formats import SHORT, columns, lengths
from tests.driving.test_leaderboard_agents import baked_town, route_through
from tests.support import coach, train

DATA = Path("data")
PDM_LITE_TIMING = CommandTiming("route", 7.5, 7.5, release_m=7.5, plan_gap_m=200)


def remove_key(paths: Iterable[Path], key: str) -> None:
    for path in paths:
        record = json.loads(gzip.decompress(path.read_bytes()))
        del record[key]
        path.write_bytes(gzip.compress(json.dumps(record).encode()))


def write_pdm_lite() -> None:
    """Write two routes whose pictures are grey, but for a red bonnet."""
    made.carla_garage(DATA, 52, 26)
    picture = np.full((160, 320, 3), 100, np.uint8)
    picture[112:] = (255, 0, 0)
    for path in list(DATA.glob("*/rgb/*.jpg")):
        path.unlink()
        Image.fromarray(picture).save(path.with_suffix(".png"))


def test_bench2drives_action_is_that_of_the_next_record():
    made.bench2drive(DATA, 8, 8)
    next(DATA.glob("*/anno/00004.json.gz")).unlink()
    assert not convert(DATA, "out")["skipped"]
    assert lengths() == [3, 3]
    np.testing.assert_allclose(columns()["action"][:, 0], np.array([0, 1, 2, 5, 6, 7]) / 10 - 0.4, atol=1e-6)
    assert Store(Path("out")).manifest.source["vehicle"] == "fps=10"


def test_a_crashed_route_and_each_routes_warm_up_are_left_out():
    made.carla_garage(DATA, 28, 14)
    (DATA / "Town01_route1/results.json.gz").unlink()
    (skipped,) = convert(DATA, "out")["skipped"]
    assert "crashed" in skipped["reason"]
    assert columns()["pose"][:, 0].tolist() == [10, 11, 12, 13]


def test_each_rig_has_its_bonnet_and_its_gap_between_targets():
    made.carla_garage(Path("early"))
    write_pdm_lite()
    convert("early", "first")
    convert(DATA, "second")
    early, pdm_lite = (Store(Path(name)).manifest.source for name in ("first", "second"))
    assert (early["vehicle"], pdm_lite["vehicle"]) == ("fps=4,bonnet=0.1", "fps=4,bonnet=0.3")
    assert CommandTiming(**early["command_timing"]) == dataclasses.replace(PDM_LITE_TIMING, plan_gap_m=50)
    assert CommandTiming(**pdm_lite["command_timing"]) == PDM_LITE_TIMING


def test_fine_tuning_on_pdm_lite_sees_no_bonnet_and_keeps_its_timing(tmp_path):
    write_pdm_lite()
    convert(DATA, "out")
    run, outcome = train(tmp_path / "runs", "out", SHORT, preset="CARLA_FineTune")
    assert "10 frames of changes of lane are not trained on" in outcome.output
    policy = read_policy(run)
    pipeline = policy.spec.pipelines[CAMERA]
    seen = pipeline.reader(pipeline.raw)(open_dataset("out")[0][CAMERA][None])
    assert (seen == 100).all()
    assert policy.spec.pipelines[COMMAND].raw.names == COMMAND_NAMES
    assert policy.spec.history.command_timing == PDM_LITE_TIMING
    settings = agent_settings("policy", policy)
    assert (settings["turn_notice_m"], settings["release_m"], settings["plan_gap_m"]) == (7.5, 7.5, 200)


def test_the_navigator_withdraws_commands_early_and_spaces_targets_widely():
    (listed,) = listed_routes(Longest6(routes=["0"]))
    town = baked_town(listed.town)
    route = route_through(town, listed.spec.keypoints)
    navigator = Navigator(town, None, None, PDM_LITE_TIMING, route)
    commanded_m = []
    farthest_target_m = 0.0
    for x, y, yaw in route.points:
        navigator.update(x, y, yaw)
        farthest_target_m = max(farthest_target_m, np.hypot(*navigator.target_point(x, y, yaw)))
        if navigator.command and navigator.along_m < route.crossings[0].leave_m:
            commanded_m.append(navigator.along_m)
    crossing = route.crossings[0]
    assert commanded_m[0] == pytest.approx(crossing.enter_m - 7.5, abs=1)
    assert commanded_m[-1] == pytest.approx(crossing.leave_m - 7.5, abs=1)
    assert farthest_target_m > 100


def test_the_usual_timings_are_stored_as_earlier_releases_stored_them():
    stored = {"measured_by": "route", "turn_notice_m": 25.0, "change_notice_m": 8.0}
    assert COMMAND_TIMINGS["Leaderboard"].to_json() == stored


def garage_lacking(episodes: list[int]) -> str:
    made.carla_garage(DATA, 16, 4)
    for episode in episodes:
        remove_key(DATA.glob(f"*route{episode}/measurements/*"), "route")
    return "route_ahead"


def bench2drive_lacking(episodes: list[int]) -> str:
    made.bench2drive(DATA, 16, 4)
    for episode in episodes:
        shutil.rmtree(DATA / f"Accident_Town03_Route{episode}_Weather1/camera/rgb_back")
    return "rear_camera"


def coiltraine_lacking(episodes: list[int]) -> str:
    for episode, number in np.ndindex(4, 4):
        folder = DATA / f"episode_{episode}"
        write_picture(folder / f"CentralRGB_{number}.png", 20)
        player = {"forwardSpeed": 1}
        if episode not in episodes:
            player["transform"] = {"location": {"x": number}, "rotation": {}}
        record = {"directions": 2, "steer": 0.1, "playerMeasurements": player}
        (folder / f"measurements_{number}.json").write_text(json.dumps(record))
    return "pose"


@pytest.mark.parametrize("write", [garage_lacking, bench2drive_lacking, coiltraine_lacking])
@pytest.mark.parametrize(("lacking", "episodes", "is_kept"), [([0], 3, True), ([1, 2, 3], 4, False)])
def test_one_odd_episode_is_skipped_and_more_cost_the_field(write, lacking, episodes, is_kept):
    field = write(lacking)
    outcome = coach("convert", DATA, "-o", "out")
    assert (lengths(), field in columns()) == ([4] * episodes, is_kept)
    assert (f"it lacks {field}" if is_kept else f"{field} is left out") in outcome.errors + outcome.output


def test_a_conversion_is_made_again_when_its_importer_is_revised(monkeypatch):
    made.bench2drive(DATA)
    before = source_changes.revision(DATA, Options())
    monkeypatch.setattr(registry, "IMPORTERS", [bench2drive.IMPORTER._replace(revision=99)])
    assert source_changes.revision(DATA, Options()) != before
