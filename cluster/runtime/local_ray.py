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
from contextlib import ExitStack, chdir
from typing import Any
from unittest import mock

from facereduce.cluster.storage.location import printable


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
        # As if the dashboard were not installed: its agent then loads no metrics reporters, a second of CPU.
        patches.enter_context(mock.patch.object(utils, "get_dashboard_dependency_error", return_value=ImportError()))
        init(address="local", include_dashboard=False)
    atexit.register(ray.shutdown)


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
