import copy
import inspect
import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import coach_ext as coach
from coach_ext import InputError
from coach_ext.core.declared import Declared
from coach_ext.core.plain import from_json, to_json


def test_a_misspelt_field_is_refused_with_the_nearest_name():
    with pytest.raises(InputError, match="Did you mean 'batch_size'"):
        coach.NetworkParameters(bach_size=3)
    with pytest.raises(InputError, match="Did you mean 'learning_rate'"):
        coach.NetworkParameters().learningrate = 3


@pytest.mark.parametrize(
    ("field", "value"),
    [
        ("batch_size", 0),
        ("batch_size", 2.5),
        ("batch_size", True),
        ("learning_rate", float("nan")),
        ("heads_parameters", [3]),
    ],
)
def test_a_wrong_value_is_reported_with_the_line_that_set_it(field, value):
    network = coach.NetworkParameters()
    setattr(network, field, value)
    line = inspect.currentframe().f_lineno - 1
    with pytest.raises(InputError, match=f"test_declared.py, line {line}: NetworkParameters.{field}: expected"):
        network.validate()


def test_nested_values_are_checked():
    agent = coach.CILAgentParameters()
    agent.network_wrappers["main"].middleware_parameters.scheme = [coach.Dense(4, activation_function="rellu")]
    with pytest.raises(InputError, match="Did you mean 'relu'"):
        agent.validate()


def test_numpy_values_are_welcome():
    crop = coach.ObservationCropFilter(np.array([1, 0, 0]), (np.int64(5), -1, -1))
    crop.validate()
    assert crop.crop_low == [1, 0, 0]


def test_defaults_and_copies_share_nothing():
    first = coach.CILAgentParameters()
    second, third = coach.CILAgentParameters(), copy.deepcopy(first)
    first.network_wrappers["main"].batch_size = 4
    assert second.network_wrappers["main"].batch_size == third.network_wrappers["main"].batch_size == 32


def test_schedules():
    assert coach.ConstantSchedule(2).value(9) == 2
    assert [coach.LinearSchedule(1, 0, 4).value(step) for step in (0, 1, 4, 9)] == [1, 0.75, 0, 0]
    assert [coach.ExponentialSchedule(1, 0.2, 0.5).value(step) for step in (0, 1, 9)] == [1, 0.5, 0.2]


class Own(Declared):
    size: tuple[int, int] = (1, 2)
    weights: list[float] | None = None
    by_number: dict[int, Path] | None = None
    anything: object = None


@pytest.mark.parametrize(
    ("field", "value", "message"),
    [
        ("size", (1, 2, 3), "expected a list of 2, got"),
        ("size", (1, "2"), "expected a whole number, got '2'"),
        ("weights", "12", "expected a list, got '12'"),
        ("weights", [True], "expected a number, got True"),
        ("by_number", {"1": Path()}, "expected a whole number, got '1'"),
    ],
)
def test_a_users_annotations_are_held_without_converting_anything(field, value, message):
    Own(size=[3, 4], weights=(1, np.float32(2))).validate()
    with pytest.raises(InputError, match=message):
        Own(**{field: value}).validate()


def test_a_stored_part_comes_back_as_it_was():
    part = Own((3, 4), [1, 2.5], {7: Path("a")}, [coach.Dense(3)])
    stored = json.dumps(to_json(part))
    found = from_json(json.loads(stored), Own)
    assert found == part
    assert json.dumps(to_json(found)) == stored


def test_listing_the_presets_does_not_wait_for_the_checking_library():
    script = "import sys; from coach_ext.cli.main import main; main(['-l']); sys.exit('pydantic' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", script], capture_output=True).returncode == 0
