import runpy
from pathlib import Path

import pytest

from coach_ext import InputError
from coach_ext.core.fingerprint import fingerprint
from coach_ext.core.provenance import Provenance


def test_the_digest_ignores_how_a_fact_is_written():
    first = Provenance({"weathers": (1, 3), "noise": {"peak": 1.0, "share": None}})
    second = Provenance({"noise": {"peak": 1}, "weathers": [1, 3]})
    assert first.digest == second.digest
    assert first.differences(second) == []
    assert (first | {"weathers": [3, 1]}).digest != first.digest


def test_a_fact_that_only_one_side_has_is_a_difference():
    plain, varied = Provenance({"seed": 0}), Provenance({"seed": 0, "variety": 0.5})
    assert [str(item) for item in plain.differences(varied)] == ["variety was 0.5 and is now none"]
    with pytest.raises(InputError, match=r"out holds a dataset .* \(variety was none and is now 0.5\)\. Move it\."):
        varied.require(plain, "out holds a dataset", "Move it.")


def test_a_users_class_keeps_its_fingerprint_when_only_a_comment_changes():
    def fingerprint_of(factor, comment):
        lines = ["import coach_ext", "class Scaled(coach_ext.ActionFilter):", "    def apply(self, values, *_):"]
        Path("mine.py").write_text("\n".join([*lines, f"        return {factor} * values  # {comment}"]))
        return fingerprint(runpy.run_path("mine.py")["Scaled"]())

    assert fingerprint_of(2, "One.") == fingerprint_of(2, "Another.") != fingerprint_of(3, "One.")
