"""Benchmarks and recordings use all cores without Ray, and give what one process would."""

import json
import os
import signal
import time
from pathlib import Path

import numpy as np
import pytest

import coach_ext
from coach_ext.benchmarks import folder as files
from coach_ext.benchmarks.town_run import TownRun
from coach_ext.core import console
from coach_ext.core.errors import InputError, RunError
from coach_ext.data.dataset import Store
from coach_ext.driving.roads.loading import load_town
from coach_ext.workers import local
from coach_ext.workers.local import open_local_pool
from tests.support import TINY_PRESET, coach, refusal, tiny_preset_with


@pytest.fixture
def started(monkeypatch):
    """Even the smallest work gets two workers. It lists their processes."""
    processes = []

    class Listed(local.Process):
        def __init__(self, *arguments, **keywords):
            super().__init__(*arguments, **keywords)
            processes.append(self._process)

    monkeypatch.setattr(local, "Process", Listed)
    monkeypatch.setattr(local, "core_count", lambda: 2)
    monkeypatch.setattr(local, "_STEPS_PER_WORKER", 1)
    return processes


def in_one_process(monkeypatch):
    monkeypatch.setattr(local, "core_count", lambda: 1)


def test_each_item_is_done_once_in_each_call_and_a_note_is_said_once(started, capsys):
    def work(items, factor):
        console.note("Compiling.")
        for item in items:
            yield factor * item

    with open_local_pool(None, 100, 100) as pool:
        multiply = pool.spread(work, items_per_task=3)
        assert sorted(multiply(range(20), 2)) == list(range(0, 40, 2))
        assert list(multiply([7], 3)) == [21]
        assert list(multiply([], 3)) == []
    assert capsys.readouterr().err == "Compiling.\n"
    assert [process.poll() is not None for process in started] == [True, True]


def test_a_chore_is_done_once_while_the_workers_are_busy(started, tmp_path):
    def work(items):
        item = next(items)
        while not (tmp_path / "chore").exists():
            time.sleep(0.01)
        yield item

    def chore():
        (tmp_path / "chore").touch(exist_ok=False)

    with local.while_workers_start(chore), open_local_pool(None, 100, 100) as pool:
        call = pool.spread(work, items_per_task=1)
        assert sorted(call([1, 2])) == [1, 2]
        assert sorted(call([3, 4])) == [3, 4]


def test_a_workers_refusal_arrives_as_it_was_raised(started):
    def work(items):
        yield from items
        raise InputError("Use less.")

    with open_local_pool(None, 100, 100) as pool, pytest.raises(InputError) as raised:
        list(pool.spread(work, 1)([1]))
    assert str(raised.value) == "Use less."


def test_a_worker_that_is_killed_ends_the_work_with_a_remedy(started):
    def work(items):
        yield from items
        os.kill(os.getpid(), signal.SIGKILL)

    results = []
    with (
        open_local_pool(None, 100, 100) as pool,
        pytest.raises(RunError, match=r"Repeat the command.*COACH_EXT_CORES=1"),
    ):
        results.extend(pool.spread(work, 1)([1]))
    assert results == [1]


@pytest.mark.parametrize(
    ("cores", "memory_gb", "steps", "items", "workers"),
    [(8, 32, 10**6, 220, 8), (8, 8, 10**6, 220, 4), (8, 32, 10**6, 3, 3), (8, 32, 19_200, 48, 2), (8, 32, 640, 32, 0)],
)
def test_the_workers_are_as_many_as_the_machine_and_the_work_allow(
    monkeypatch, cores, memory_gb, steps, items, workers
):
    monkeypatch.setattr(local, "core_count", lambda: cores)
    monkeypatch.setattr(local, "memory_bytes", lambda: memory_gb * 2**30)
    assert local._worker_count(steps, items) == workers


def route_file():
    """Two short routes in each of two towns, which have the same numbers in their folders."""
    routes = []
    for name in ("Town01", "Town02"):
        for x, y, yaw in load_town(name).spots[:2]:
            ends = [(x + ahead_m * np.cos(yaw), y + ahead_m * np.sin(yaw)) for ahead_m in (0, 12)]
            positions = "".join(f'<position x="{x}" y="{y}" z="0"/>' for x, y in ends)
            routes.append(f'<route id="{len(routes)}" town="{name}"><waypoints>{positions}</waypoints></route>')
    Path("routes.xml").write_text(f"<routes>{''.join(routes)}</routes>")
    return "routes.xml"


def test_towns_are_driven_side_by_side_with_the_results_of_one_process(started, monkeypatch):
    coach("benchmark", "pretrained", "--suite", route_file(), "-o", "spread")
    assert len(started) == 2
    in_one_process(monkeypatch)
    coach("benchmark", "pretrained", "--suite", "routes.xml", "-o", "alone")
    assert len(started) == 2
    assert coach_ext.read_benchmark("spread").episodes == coach_ext.read_benchmark("alone").episodes
    for town in ("Town01", "Town02"):
        spread, alone = (files.read_benchmark(Path(folder, town)) for folder in ("spread", "alone"))
        assert spread.index == alone.index
        for first, second in zip(spread.episodes, alone.episodes, strict=True):
            assert first.setup == second.setup
            np.testing.assert_array_equal(first.trace, second.trace)
    assert len(json.loads(Path("spread/results.json").read_text())["_checkpoint"]["records"]) == 4


def test_a_recording_has_the_frames_of_one_process_in_the_same_order(started, dataset):
    started.clear()
    coach("collect", "-p", TINY_PRESET, "-o", "spread")
    assert len(started) == 2
    spread = Store(Path("spread"))
    alone = Store(dataset)
    assert spread.manifest.episodes == alone.manifest.episodes
    for name in alone.fields:
        np.testing.assert_array_equal(spread.column(name), alone.column(name))


def test_a_users_driver_stays_in_the_users_process(started):
    processes = set()

    class Driver:
        def act(self, observation):
            processes.add(os.getpid())
            return 0.0, 1.0, 0.0

    coach_ext.benchmark(Driver, route_file(), "out")
    assert processes == {os.getpid()}
    assert not started


def test_a_filter_from_a_file_beside_the_preset_stays_in_the_users_process(started, tmp_path):
    (tmp_path / "beside").mkdir()
    (tmp_path / "beside" / "same_filter.py").write_text(
        "import coach_ext\n"
        "class Same(coach_ext.ObservationFilter):\n"
        "    def output_space(self, space): return space\n"
        "    def apply(self, batch, space): return batch\n"
    )
    lines = ("from same_filter import Same", "agent.input_filter.add_observation_filter('forward_camera', 'a', Same())")
    coach("collect", "-p", tiny_preset_with(tmp_path / "beside", *lines), "--frames", 40, "-o", "data")
    assert not started


def test_episodes_that_fill_the_memory_are_recorded_in_one_process(started, monkeypatch):
    monkeypatch.setattr("coach_ext.domains.town.recordings._BUFFER_BYTES", 1)
    coach("collect", "-p", TINY_PRESET, "--frames", 40, "-o", "data")
    assert len(Store(Path("data"))) == 40
    assert not started


def contents_of(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


def test_a_refusal_in_a_later_town_changes_nothing_in_an_earlier_one():
    command = ("benchmark", "forward", "--suite", route_file(), "-o", "out")
    coach(*command)
    files.episode_path(Path("out/Town02"), 0).write_bytes(b"damaged")
    before = contents_of("out")
    assert "00000.npz" in refusal(*command)
    assert contents_of("out") == before


def test_an_interruption_leaves_no_folder_for_a_town_without_episodes(monkeypatch):
    def keep_one(run, record):
        keep(run, record)
        raise KeyboardInterrupt

    keep = TownRun.keep
    monkeypatch.setattr(TownRun, "keep", keep_one)
    with pytest.raises(KeyboardInterrupt):
        coach_ext.benchmark("forward", route_file(), "out")
    assert [path.name for path in Path("out").glob("Town*")] == ["Town01"]
    assert len(coach_ext.read_benchmark("out", partial=True).episodes) == 1
