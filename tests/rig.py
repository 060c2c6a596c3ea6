"""A real Ray cluster of several nodes on loopback, kept in a process of its own and told what to do by line."""

import itertools
import json
import os
import secrets
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

# Above Ray's workers' ports and below those that the system hands out, which it may do twice. Each process has its own.
_PORTS = itertools.count(20_000 + os.getpid() % 120 * 100)


def free_port():
    while True:
        with socket.socket() as probe, suppress(OSError):
            probe.bind(("127.0.0.1", port := next(_PORTS)))
            return port


def memory_threshold(spare_bytes):
    """Variables that make Ray's memory monitor kill once so much more is in use than now."""
    from ray._common.utils import get_system_memory
    from ray._private.utils import get_used_memory

    return {"RAY_memory_usage_threshold": str((get_used_memory() + spare_bytes) / get_system_memory())}


class Rig:
    def __init__(self, nodes=({"num_cpus": 1}, {"num_cpus": 1}), dashboard=False, variables=None):
        self._nodes, self._dashboard_port = nodes, free_port() if dashboard else None
        self.metrics_port, self._variables = free_port(), variables or {}

    def __enter__(self):
        self._home = tempfile.TemporaryDirectory(prefix="rig")
        # With this file Ray asks no cloud metadata service who it is.
        Path(self._home.name, "ray_bootstrap_config.yaml").write_text("{}")
        self.env = {
            "HOME": self._home.name,
            "XDG_CACHE_HOME": os.environ.get("XDG_CACHE_HOME", str(Path.home() / ".cache")),
            "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
            "RAY_TMPDIR": self._home.name,  # where a submitted job looks for its cluster, of which there may be two
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
            "RAY_USAGE_STATS_ENABLED": "0",
            "RAY_USAGE_STATS_REPORT_URL": "http://127.0.0.1:9/",
            "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",
            "RAY_AUTH_MODE": "token",
            "RAY_AUTH_TOKEN": secrets.token_hex(32),
            "RAY_metrics_report_interval_ms": "1000",
            "AWS_EC2_METADATA_DISABLED": "true",
        }
        self._process = subprocess.Popen(
            [sys.executable, __file__],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            env=os.environ | self.env | self._variables,
            cwd=self._home.name,
        )
        self.env["RAY_ADDRESS"] = self._ask("head", dashboard_port=self._dashboard_port, metrics_port=self.metrics_port)
        self.jobs_url = f"http://127.0.0.1:{self._dashboard_port}"
        for resources in self._nodes:
            self.add_node(**resources)
        return self

    def __exit__(self, *_):
        self._process.communicate("", timeout=60)
        self._home.cleanup()

    def add_node(self, **resources):
        return self._ask("add", **resources)

    def remove_node(self, number):
        self._ask("remove", number=number)

    def replace_dead_nodes(self):
        return self._ask("replace")

    def _ask(self, command, **arguments):
        print(json.dumps([command, arguments]), file=self._process.stdin, flush=True)
        while not (line := self._process.stdout.readline()).startswith("answer "):
            assert line, "the cluster's process ended"
        return json.loads(line.removeprefix("answer "))


def serve():
    from ray.cluster_utils import Cluster

    cluster, nodes, small = Cluster(), [], {"object_store_memory": 100 << 20}

    def head(dashboard_port, metrics_port):
        quick = {"health_check_initial_delay_ms": 0, "health_check_period_ms": 500, "health_check_failure_threshold": 6}
        dashboard = {"include_dashboard": bool(dashboard_port), "dashboard_port": dashboard_port}
        ports = {"dashboard_agent_listen_port": free_port(), "metrics_export_port": metrics_port}
        cluster.add_node(num_cpus=0, _system_config=quick, **dashboard, **ports, **small)
        return cluster.address

    def add(**resources):
        nodes.append(cluster.add_node(wait=False, dashboard_agent_listen_port=free_port(), **resources, **small))
        return len(nodes) - 1

    def remove(number):
        cluster.worker_nodes.discard(nodes[number])
        nodes[number].kill_all_processes(check_alive=False, allow_graceful=False, wait=True)
        while nodes[number].node_id in cluster.global_state._live_node_ids():  # or the next test would count on it
            time.sleep(0.1)

    def replace():
        dead = [
            at
            for at, node in enumerate(nodes)
            if node in cluster.worker_nodes and "raylet" in dict(node.dead_processes())
        ]
        for number in dead:
            remove(number)
            add(num_cpus=1)
        return len(dead)

    try:
        for command, arguments in map(json.loads, sys.stdin):
            answer = {"head": head, "add": add, "remove": remove, "replace": replace}[command](**arguments)
            print("answer", json.dumps(answer), flush=True)
    finally:
        for node in [*cluster.worker_nodes, cluster.head_node]:
            node.kill_all_processes(check_alive=False, allow_graceful=True, wait=True)


if __name__ == "__main__":
    serve()
