"""Ray as `-n` starts it."""

import contextlib
import itertools
import os
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from coach_ext import InputError
from coach_ext.workers.pool import Cluster, open_pool
from tests import toy_tasks as toy
from tests.support import TINY_PRESET, last_state, refusal


@pytest.fixture(scope="module")
def pool():
    before = signal.getsignal(signal.SIGTERM)
    with open_pool(Cluster(cpus=2)) as found:
        assert signal.getsignal(signal.SIGTERM) is before
        yield found


def descendants(process):
    with contextlib.suppress(OSError):
        for listing in Path(f"/proc/{process}/task").glob("*/children"):
            for child in listing.read_text().split():
                yield child
                yield from descendants(child)


KNOCK = """
import sys, grpc
from ray.core.generated import gcs_service_pb2, gcs_service_pb2_grpc
nodes = gcs_service_pb2_grpc.NodeInfoGcsServiceStub(grpc.insecure_channel(sys.argv[1]))
try:
    nodes.GetClusterId(gcs_service_pb2.GetClusterIdRequest(), timeout=20, metadata=[("authorization", sys.argv[2])])
    print("OK")
except grpc.RpcError as error:
    print(error.code().name)
"""


def test_it_answers_only_those_who_have_its_token(pool):
    import ray

    command = [sys.executable, "-c", KNOCK, ray.get_runtime_context().gcs_address]
    tokens = ("wrong", os.environ["RAY_AUTH_TOKEN"])
    answers = [subprocess.check_output([*command, f"Bearer {token}"], text=True).strip() for token in tokens]
    assert answers == ["UNAUTHENTICATED", "OK"]
    listings = "".join(Path(f"/proc/{process}/cmdline").read_text() for process in descendants(os.getpid()))
    assert tokens[1] not in listings


def test_it_listens_on_loopback_and_has_no_dashboard_process(pool):
    assert list(pool.spread(lambda items: iter(items), 1)([1])) == [1]
    sockets, commands = set(), ""
    for process in (os.getpid(), *descendants(os.getpid())):
        with contextlib.suppress(OSError):
            commands += Path(f"/proc/{process}/cmdline").read_text().split("--dashboard_agent_command")[0]
            for link in Path(f"/proc/{process}/fd").iterdir():
                with contextlib.suppress(OSError):
                    sockets.add(str(link.readlink()))
    rows = [line.split() for name in ("tcp", "tcp6") for line in Path("/proc/net", name).read_text().splitlines()[1:]]
    hosts = {row[1].partition(":")[0] for row in rows if row[3] == "0A" and f"socket:[{row[9]}]" in sockets}
    assert hosts
    assert hosts <= {"0100007F", "0000000000000000FFFF00000100007F", "00000000000000000000000001000000"}
    assert "gcs_server" in commands
    assert "dashboard.py" not in commands


def test_results_keep_their_order_and_items_may_be_endless(pool):
    add = pool.spread(lambda items, offset: (item + offset for item in items), 3)
    with contextlib.closing(add(itertools.count(), 10)) as sums:
        assert list(itertools.islice(sums, 50)) == list(range(10, 60))


def test_a_workers_refusal_arrives_as_it_was_raised(pool):
    def refuse(items):
        raise InputError("Not so.")

    with pytest.raises(InputError, match=r"^Not so.$"):
        list(pool.spread(refuse, 1)([1]))


def test_evolution_ends_with_the_same_weights_when_a_worker_is_killed_in_mid_generation(pool, tmp_path):
    graph = toy.preset(toy.evolution(), "Mortal", steps=4, grave=str(tmp_path / "grave"), last_reset=12)
    alone = graph.improve()
    assert not (tmp_path / "grave").exists()
    np.testing.assert_equal(last_state(graph.improve(workers=2)), last_state(alone))
    assert (tmp_path / "grave").exists()


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (("-p", "CartPole_DQN", "-n", 2), "trains in one process"),
        (("-p", TINY_PRESET, "-n", 3), "Use 12 or more"),
        (("-p", TINY_PRESET, "--address", "auto"), "Say how many with -n"),
        (
            ("benchmark", "expert", "-o", "x", "--town", "Town01", "--backend", "carla08", "--address", "auto"),
            "built-in simulator only",
        ),
    ],
)
def test_what_workers_cannot_do_is_refused(words, message):
    assert message in refusal(*words)
