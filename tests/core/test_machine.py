"""A container or a cluster's job gets only its share of the machine."""

import pytest

from coach_ext.core import machine
from coach_ext.core.errors import InputError

SECOND_VERSION = {
    "own": "0::/job/step",
    "job/memory.max": "1000000",
    "job/cpu.max": "250000 100000",
    "job/step/memory.max": "max",
    "job/step/cpu.max": "max 100000",
}
#: Inside a container, its own group is mounted as the root.
FIRST_VERSION = {
    "own": "4:memory:/docker/1\n2:cpu,cpuacct:/docker/1\n1:pids:/",
    "memory/memory.limit_in_bytes": "1000000",
    "cpu,cpuacct/cpu.cfs_quota_us": "250000",
    "cpu,cpuacct/cpu.cfs_period_us": "100000",
}


@pytest.mark.parametrize("files", [SECOND_VERSION, FIRST_VERSION])
def test_the_limits_of_control_groups_count(files, tmp_path, monkeypatch):
    for name, content in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{content}\n")
    monkeypatch.setattr(machine, "_OWN_GROUPS", tmp_path / "own")
    monkeypatch.setattr(machine, "_GROUPS_ROOT", tmp_path)
    monkeypatch.setattr(machine, "_core_quotas", machine._core_quotas.__wrapped__)
    monkeypatch.setattr("os.sched_getaffinity", lambda _: range(64), raising=False)
    monkeypatch.delenv("COACH_EXT_CORES", raising=False)
    assert machine.memory_bytes.__wrapped__() == 1_000_000
    assert machine.core_count() == 3


@pytest.mark.parametrize("value", ["0", "all", "-1"])
def test_a_limit_of_cores_that_is_no_count_is_refused(value, monkeypatch):
    monkeypatch.setenv("COACH_EXT_CORES", value)
    with pytest.raises(InputError, match="COACH_EXT_CORES is"):
        machine.core_count()
