import pytest

from benchmarks import ablation
from coach_ext import load_preset
from coach_ext.core.plain import to_json
from coach_ext.graph.manager import plan_of
from tests.support import TINY_PRESET


def test_every_variant_is_valid_and_differs_from_the_others(tmp_path):
    graphs = [ablation.variant(name, tmp_path, 10) for name in ablation.VARIANTS]
    assert [len(plan_of(graph).layout.heads["branch"].branches) for graph in graphs] == [1, 1, 4, 4, 4, 4, 4]
    assert len({str(to_json(graph)) for graph in graphs}) == 7


def test_a_finished_run_is_kept(tmp_path, dataset, monkeypatch):
    graph = load_preset(TINY_PRESET, "evaluation_steps=EnvironmentEpisodes(0)")
    graph.agent_params.memory.load_memory_from_file_path = dataset
    graph.env_params.test_suite = graph.env_params.experiment_suite
    first = ablation.finished_run(graph, tmp_path, "tiny", 0)
    monkeypatch.setattr(type(graph), "improve", lambda *arguments, **keywords: pytest.fail("trained again"))
    assert ablation.finished_run(graph, tmp_path, "tiny", 0) == first
