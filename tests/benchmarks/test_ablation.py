import runpy
from pathlib import Path

import numpy as np
import pytest

from coach_ext import InputError, load_preset
from coach_ext.core.plain import to_json
from coach_ext.graph.manager import plan_of
from tests.report.test_compare import write_run
from tests.support import TINY_PRESET


def test_one_seed_gets_the_paired_interval_of_its_routes(script):
    baseline = np.array([[10.0, 90, 50, 30]])
    differences = np.array([1, 3, 1, 3])
    # Student's t for three degrees of freedom is 3.182, and the standard error is 0.577.
    assert script("ablation").interval(baseline, baseline + differences) == pytest.approx((0.163, 3.837), abs=0.001)


def test_every_variant_is_valid_and_differs_from_the_others(tmp_path, script):
    graphs = [script("ablation").variant(name, "Town05Long", tmp_path) for name in script("ablation").VARIANTS]
    assert all(plan_of(graph).spec.has_follower for graph in graphs)
    assert len({str(to_json(graph)) for graph in graphs}) == len(graphs)


def test_a_finished_run_is_kept_for_its_own_seed(tmp_path, dataset, monkeypatch, script):
    graph, finished_run = (
        load_preset(TINY_PRESET, "evaluation_steps=EnvironmentEpisodes(0)"),
        script("variants").finished_run,
    )
    graph.agent_params.memory.load_memory_from_file_path = dataset
    first = finished_run(graph, tmp_path, "tiny", 0)
    monkeypatch.setattr(type(graph), "improve", lambda *arguments, **keywords: {"run_folder": "trained again"})
    assert [finished_run(graph, tmp_path, "tiny", seed) for seed in (0, 1)] == [first, Path("trained again")]
    graph.agent_params.network_wrappers["main"].batch_size = 4
    with pytest.raises(InputError, match="batch_size was 8 and is now 4"):
        finished_run(graph, tmp_path, "tiny", 0)


def test_the_table_of_heads_has_a_row_for_each_finished_head(tmp_path, monkeypatch, capsys, script):
    for name, rewards in {"mixture": (0.7, 0.8, 0.9), "chunks": (0.1, 0.2, 0.6)}.items():
        for seed, reward in enumerate(rewards):
            write_run(str(tmp_path / name), seed, test_reward=reward, backend_label="gym_pusht/PushT-v0")
    monkeypatch.setattr(script("variants"), "finished_run", lambda *arguments: None)
    monkeypatch.setattr("sys.argv", ["pusht_heads.py", "unread.zarr", "-o", str(tmp_path), "--only", "mixture"])
    runpy.run_path(script("pusht_heads").__file__, run_name="__main__")
    rows = capsys.readouterr().out.splitlines()[2:]
    assert rows == ["| chunks | 0.300 | 0.100, 0.600 |", "| mixture | 0.800 | 0.700, 0.900 |"]
