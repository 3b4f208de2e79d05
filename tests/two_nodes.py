"""A Ray cluster of two nodes on loopback. It prints its address, and lasts until its input is closed."""

import sys

from coach_ext.workers.pool import private_nodes

with private_nodes():
    from ray.cluster_utils import Cluster

    small = {"num_cpus": 1, "object_store_memory": 300 * 2**20}
    watchful = {"health_check_initial_delay_ms": 0, "health_check_period_ms": 500, "health_check_failure_threshold": 3}
    cluster = Cluster(
        initialize_head=True, head_node_args=small | {"include_dashboard": False, "_system_config": watchful}
    )
    cluster.add_node(**small)
    print(cluster.address, flush=True)
    for _ in sys.stdin:  # A line replaces the second node: without warning, and by one of another size.
        cluster.remove_node(next(iter(cluster.worker_nodes)), allow_graceful=False)
        cluster.add_node(**small | {"num_cpus": 2})
    cluster.shutdown()
