"""Kernels in several processes at once, and on processors with narrower vectors than this one's."""

import json
import os
import subprocess
import sys

import numpy as np
import pytest

from coach_ext.core.driving_spaces import camera_space
from tests.driving.test_camera import pictures, random_scenes

#: It waits for a line, so that all processes come to the kernel together.
DOUBLING = """
import sys
from coach_ext.driving.compiled import kernel

@kernel
def doubled(number):
    return 2 * number

print("ready", flush=True)
sys.stdin.readline()
print(doubled(21), len(doubled.stats.cache_misses))
"""
SHUFFLING = """
import json
import numpy as np
from coach_ext.driving.compiled import kernel
from coach_ext.simulator.rendering.pixels import unpack_row
from coach_ext.simulator.rendering.simd import SIMD_WIDTH, gather_eight, ramp, store

@kernel
def shuffle(items, gathered, row):
    runs = gather_eight(items, 11 * ramp(), 3)
    for offset in range(8):
        store(gathered, offset * SIMD_WIDTH, runs[offset])
    unpack_row(row, items)

gathered = np.zeros((8, SIMD_WIDTH), np.int32)
rows = np.zeros((2, 21, 3), np.uint8)
shuffle(np.arange(200, dtype=np.int32) + 0x7F020100, gathered, rows[0])
print(json.dumps([(gathered - 0x7F020100).tolist(), rows.tolist()]))
"""
RENDERING = """
import sys
import numpy as np
from tests.driving.test_camera import camera_space, pictures, random_scenes
np.save(sys.argv[1], pictures(random_scenes(8), camera_space(height=75, width=100)))
"""
#: Numba then compiles for the plainest processor of this one's kind.
WITHOUT_VECTOR_EXTENSIONS = {"NUMBA_CPU_NAME": "generic"}


def started(script, folder, *arguments, **variables):
    path = folder / "script.py"
    if not path.exists():
        path.write_text(script)
    variables |= {"NUMBA_CACHE_DIR": str(folder), "PYTHONPATH": os.pathsep.join(sys.path)}
    command = [sys.executable, path, *arguments]
    return subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, env=os.environ | variables
    )


def test_processes_that_need_a_kernel_together_compile_it_once(tmp_path):
    processes = [started(DOUBLING, tmp_path) for _ in range(3)]
    for process in processes:
        assert process.stdout.readline() == "ready\n"
    for process in processes:
        print(file=process.stdin, flush=True)
    assert sorted(process.communicate()[0] for process in processes) == ["42 0\n", "42 0\n", "42 1\n"]


@pytest.mark.parametrize("variables", [{}, WITHOUT_VECTOR_EXTENSIONS])
def test_shuffles_keep_their_order_at_either_width(tmp_path, variables):
    gathered, (row, next_row) = json.loads(started(SHUFFLING, tmp_path, **variables).communicate()[0])
    width = len(gathered[0])
    assert width == 8 or not variables
    assert gathered == [[11 * element + 3 + offset for element in range(width)] for offset in range(8)]
    assert row == [[column, 1, 2] for column in range(21)]
    assert not np.any(next_row)


@pytest.mark.slow
def test_pictures_are_the_same_at_either_width(tmp_path):
    started(RENDERING, tmp_path, tmp_path / "narrow.npy", **WITHOUT_VECTOR_EXTENSIONS).communicate()
    own = pictures(random_scenes(8), camera_space(height=75, width=100))
    differences = np.abs(np.load(tmp_path / "narrow.npy").astype(int) - own)
    assert (differences > 2).mean() < 0.002
