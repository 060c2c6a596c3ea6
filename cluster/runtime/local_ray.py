"""A private Ray on this machine that listens on loopback only and contacts nothing.

By default Ray binds every interface, finds its address by aiming a socket at a public one, and asks three cloud
metadata services who it is. Only private parts of Ray turn all that off, which is why its version is pinned.
"""

import atexit
import logging
import os
import secrets
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import ExitStack, chdir
from functools import partial
from importlib import import_module
from typing import Any
from unittest import mock

from facereduce.cluster.storage.location import printable

SETTINGS = {
    "task_events_report_interval_ms": 0,  # only a dashboard shows them, and sending the last delays the exit
    "enable_pipe_based_agent_to_parent_health_check": True,  # so that the stand-in shell below ends with the node
}


def start() -> None:
    os.environ.update(
        RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0",  # selects loopback, on Linux too
        RAY_USAGE_STATS_ENABLED="0",
        RAY_ENABLE_UV_RUN_RUNTIME_ENV="0",  # or `uv run` has the current folder uploaded
        RAY_AUTH_MODE="token",  # other users of this machine can reach loopback
    )
    os.environ.setdefault("RAY_AUTH_TOKEN", secrets.token_hex(32))
    import ray
    from ray._private import node, ray_constants, services, utils

    # The caller may have imported Ray before the variables were set.
    ray_constants.ENABLE_RAY_CLUSTER = ray_constants.RAY_ENABLE_UV_RUN_RUNTIME_ENV = False
    with ExitStack() as patches:
        patches.enter_context(mock.patch.object(services, "start_api_server", return_value=("", None)))
        patches.enter_context(mock.patch.object(node.Node, "start_monitor"))  # the autoscaler's
        # As if the dashboard were not installed, since to find out Ray would import it.
        patches.enter_context(mock.patch.object(utils, "get_dashboard_dependency_error", return_value=ImportError()))
        patches.enter_context(_wrapped(services, "start_ray_process", _without_dashboard_agent))
        patches.enter_context(_wrapped(services, "get_node", _once_it_is_there))
        init(address="local", include_dashboard=False, _system_config=SETTINGS)
    atexit.register(ray.shutdown)


def _wrapped(module: Any, name: str, wrapper: Callable[..., Any]) -> Any:
    return mock.patch.object(module, name, partial(wrapper, getattr(module, name)))


def _without_dashboard_agent(
    start_process: Callable[..., Any], command: list[str], *others: Any, **options: Any
) -> Any:
    """The node waits most of a second for that agent's ports, and ends if the agent does. So a shell stands in."""
    native: Any = import_module("ray._raylet")
    flags = dict(each.split("=", 1) for each in command if "=" in each)
    if agent := flags.get("--dashboard_agent_command"):
        for name in "METRICS_AGENT", "METRICS_EXPORT", "DASHBOARD_AGENT_LISTEN":
            native.persist_port(flags["--session_dir"], flags["--node_id"], getattr(native, f"{name}_PORT_NAME"), -1)
        command = [each.replace(agent, '/bin/sh -c "read _"') for each in command]
    return start_process(command, *others, **options)


def _once_it_is_there(get_node: Callable[[str, str], Any], gcs_address: str, node_id: str) -> Any:
    """Ray asks for the node only once a second."""
    client, deadline = import_module("ray._raylet").GcsClient(address=gcs_address), time.monotonic() + 5
    while not client.get_all_node_info() and time.monotonic() < deadline:
        time.sleep(0.02)
    return get_node(gcs_address, node_id)


def init(**options: Any) -> None:
    """Workers import first from the folders of the driver and its script, where a stray file would shadow a library."""
    import ray
    from ray._private import utils

    empty = tempfile.TemporaryDirectory(prefix="facereduce-")
    atexit.register(empty.cleanup)
    command_line = printable(utils.get_entrypoint_name())  # Ray fails on one that is not UTF-8
    with (
        chdir(empty.name),
        mock.patch.object(sys, "argv", [os.path.join(empty.name, "driver")]),
        mock.patch.object(utils, "get_entrypoint_name", return_value=command_line),
    ):
        ray.init(logging_level=logging.ERROR, **options)
