from pathlib import Path
from types import SimpleNamespace

import pytest

from coach_ext import InputError, load_preset
from coach_ext.cli.parser import Parser
from coach_ext.cli.sweep_flags import add_sweep_flags, resumed_arguments
from coach_ext.sweep.folder import named_trials
from coach_ext.sweep.space import SearchSpace
from tests.support import refusal

RATE = "agent_params.network_wrappers['main'].learning_rate"


def points(text, samples=1, seed=0):
    return list(SearchSpace(text).points(lambda: load_preset("CartPole_NES"), samples, seed))


def test_grids_multiply_and_draws_are_seeded_and_in_range():
    text = f"agent_params.population_size=Grid(2, 4); seed=Grid(5, 6); {RATE}=LogUniform(1e-4, 1e-2)"
    text += "; agent_params.sigma=Uniform(0.1, 0.2); improve_steps=TrainingSteps(RandInt(1, 2))"
    found = points(text + "; agent_params.fitness_shaping=Choice('ranked', 'standardised')", samples=10)
    graphs = [load_preset("CartPole_NES", point.overrides) for point in found]
    agents = [graph.agent_params for graph in graphs]
    cells = [(agent.population_size, point.seed) for agent, point in zip(agents, found, strict=True)]
    assert cells == [(2, 5), (2, 6), (4, 5), (4, 6)] * 10
    rates = sorted(agent.network_wrappers["main"].learning_rate for agent in agents)
    assert 1e-4 <= rates[0] < rates[12] < 1e-3 < rates[28] < rates[-1] <= 1e-2
    assert all(0.1 <= agent.sigma <= 0.2 for agent in agents)
    assert {graph.schedule_params.improve_steps.num_steps for graph in graphs} == {1, 2}
    assert {agent.fitness_shaping for agent in agents} == {"ranked", "standardised"}
    assert points(text) == points(text) != points(text, seed=1)


def test_a_value_may_depend_on_a_helper_on_an_earlier_line_and_on_the_preset():
    found = points(
        f"""
        power = Grid(2, 3)
        agent_params.population_size = 2 ** power
        improve_steps = TrainingSteps(640 // agent_params.population_size)
        {RATE} = CosineSchedule(agent_params.sigma / 3, 0, decay_steps=improve_steps.num_steps)
        """
    )
    assert found[1].overrides.split("; ") == [
        "agent_params.population_size=8",
        "improve_steps=TrainingSteps(80)",
        f"{RATE}=CosineSchedule(0.1, 0, decay_steps=80)",
    ]


def test_repetitions_of_a_plain_grid_differ_in_their_seed():
    assert [point.seed for point in points("agent_params.sigma=Grid(1, 2)", samples=2, seed=7)] == [7, 7, 8, 8]


@pytest.mark.parametrize(
    ("space", "message"),
    [
        ("agent_params.sigm=Grid(1, 2)", "Did you mean 'sigma'"),
        ("agent_params.sigma=grid(1, 2)", "Did you mean 'Grid'"),
        ("agent_params.sigma=Grid()", "list the values"),
        ("agent_params.sigma=LogUniform(0, 1)", "above 0"),
        ("agent_params.sigma=Uniform(2, 1)", "the lowest value and then"),
        ("agent_params.sigma=1 / 0", "cannot be calculated"),
        ("agent_params.sigma=9 ** 9 ** 9", "cannot be calculated"),
        ("agent_params.sigma=open('made', 'w')", "unknown draw"),
        ("agent_params.fitness_shaping=Grid(ranked)", "put it in quotes"),
        ("agent_params.population_size=Grid(4, 5)", "trial_001 (agent_params.population_size=5)"),
        ("seed=Grid(-1)", "a seed is a whole number"),
        ("sed=Grid(1, 2)", "unknown field 'sed'"),
    ],
)
def test_a_wrong_space_is_refused_before_any_work(space, message, tmp_path):
    assert message in refusal("sweep", "-p", "CartPole_NES", "--space", space)
    assert not list(tmp_path.iterdir())


def test_names_are_plain_folder_names_and_differ():
    found = points("env_params.level=Grid('../a b', 'é/<c>')")
    assert [trial.name for trial in named_trials(found, "{level}-{seed}")] == ["_a b-0", "é_c_-0"]
    for template, message in (("{seed}", "name of its own"), ("{level.__class__}", "unknown field"), ("{", "Single")):
        with pytest.raises(InputError, match=message):
            named_trials(found, template)


def test_flags_that_are_given_with_restore_take_effect_as_they_were_meant():
    parser = Parser("coach sweep", None)
    add_sweep_flags(parser)
    given = parser.parse(["--restore", "old", "--gpus", "0", "--upload-dir", "copies"])
    resumed = resumed_arguments(given, SimpleNamespace(words=["-p", "CartPole_NES", "--address", "auto"]))
    assert (resumed.address, resumed.upload_dir) == (None, str(Path.cwd() / "copies"))
