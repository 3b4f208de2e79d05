"""The example part on Donkeycar's Raspberry Pi install, for whose tflite-runtime a module stands in."""

import runpy
import sys
import types

import numpy as np

from tests.support import ROOT


class Interpreter:
    """It steers by the picture's brightness, and is its own signature runner."""

    def __init__(self, model_path):
        assert model_path == "pilot.tflite"

    def get_signature_runner(self):
        return self

    def get_input_details(self):
        return {"forward_camera": {"shape": [1, 2, 2, 3], "dtype": np.uint8}}

    def __call__(self, forward_camera):
        return {"action": np.array([[forward_camera.mean() / 100, 0.5]])}


def test_it_runs_with_only_tflite_runtime_and_numpy(monkeypatch):
    absent = ("tensorflow", "keras", "ai_edge_litert", "onnxruntime", "coach_ext")
    for name in {*absent, *sys.modules}:
        if name.partition(".")[0] in absent:
            monkeypatch.setitem(sys.modules, name, None)
    monkeypatch.setitem(sys.modules, "tflite_runtime", types.ModuleType("tflite_runtime"))
    monkeypatch.setitem(sys.modules, "tflite_runtime.interpreter", types.SimpleNamespace(Interpreter=Interpreter))
    part = runpy.run_path(str(ROOT / "examples" / "donkeycar_part.py"))["CoachPilot"]("pilot.tflite")
    assert part.run(np.full((2, 2, 3), 25, np.uint8)) == (0.25, 0.5)
