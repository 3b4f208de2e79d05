import pytest
from hypothesis import settings

from tests.support import TINY_PRESET, coach, train

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def _in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("CARLA_ROOT", raising=False)


@pytest.fixture(scope="session")
def dataset(tmp_path_factory):
    folder = tmp_path_factory.mktemp("data") / "tiny"
    coach("collect", "-p", TINY_PRESET, "-o", folder)
    return folder


@pytest.fixture(scope="session")
def run(tmp_path_factory, dataset):
    """Six steps of the tiny preset, evaluated after three and six, with every output switched on."""
    overrides = "steps_between_evaluation_periods=TrainingSteps(3)"
    return train(tmp_path_factory.mktemp("runs"), dataset, overrides, "-dm", "-dg", "-tb", "--print_networks_summary")[
        0
    ]
