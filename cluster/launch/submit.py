"""Running a command on a cluster through Ray's Jobs API."""

import argparse
import asyncio
import logging
import os
import pickle
import shlex
import shutil
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

from facereduce.cluster.core.errors import FacereduceError
from facereduce.cluster.launch.entrypoint import FOLDER_VARIABLE
from facereduce.cluster.launch.job_file import BUNDLE, PACKAGE, split_reference
from facereduce.cluster.launch.side_files import SideFiles, gather_side_files

MOST_LOST_POLLS = 60
SIDE_FILES = "side-files.pickle"  # in the copy of this package that is sent


def submit(address: str, command: list[str], variables: dict[str, str], detach: bool) -> int:
    """Gives the exit status."""
    if any(name in os.environ for name in ("RAY_AUTH_TOKEN", "RAY_AUTH_TOKEN_PATH")):
        os.environ.setdefault("RAY_AUTH_MODE", "token")
    # Ray's client would let these override the address that was given.
    os.environ.pop("RAY_ADDRESS", None)
    os.environ["RAY_API_SERVER_ADDRESS"] = address = address if "://" in address else f"http://{address}"
    logging.disable(logging.INFO)  # the client's chatter
    from ray.exceptions import AuthenticationError
    from ray.job_submission import JobSubmissionClient

    with tempfile.TemporaryDirectory() as bundle:
        arguments = _bundle(Path(bundle, "facereduce"), command[1:] if command[0] == "facereduce" else command)
        environment = {"py_modules": [f"{bundle}/facereduce"], "env_vars": {FOLDER_VARIABLE: os.getcwd(), **variables}}
        try:
            client = JobSubmissionClient(address)
            job = client.submit_job(
                entrypoint=shlex.join(["python", "-P", "-m", "facereduce", *arguments]), runtime_env=environment
            )
        except AuthenticationError:
            raise FacereduceError(
                f"there is no token, or {address} refused it. Set RAY_AUTH_TOKEN to the cluster's, "
                "or RAY_AUTH_MODE=disabled if it has none."
            ) from None
        except (OSError, RuntimeError) as error:
            raise FacereduceError(f"cannot submit to {address}: {error}") from None
    if detach:
        print(job)
        return 0
    print(f"Submitted {job}", file=sys.stderr)
    try:
        return _follow(client, job)
    except KeyboardInterrupt:
        print(f"The job goes on. To end it: ray job stop --address {address} {job}", file=sys.stderr)
        return 130


def _bundle(folder: Path, command: list[str]) -> list[str]:
    """Copies this package and the job's own files. Gives the command as the cluster needs it."""
    shutil.copytree(PACKAGE, folder, ignore=shutil.ignore_patterns("__pycache__"))
    if command[:1] == ["stream"]:
        (folder / SIDE_FILES).write_bytes(pickle.dumps(_side_files_of(command)))
        return ["stream", "--submitted-files", *command[1:]]
    references = [at for at, argument in enumerate(command) if ".py:" in argument]
    if command[:1] != ["run"] or not references:
        return command
    path, name = split_reference(command[references[0]])
    if not path.is_file():
        raise FacereduceError(f"{path} does not exist.")
    (folder / "submitted").mkdir()
    for module in path.parent.glob("*.py"):
        shutil.copy(module, folder / "submitted")
    for marker in path.parent.glob("*/__init__.py"):
        shutil.copytree(
            marker.parent, folder / "submitted" / marker.parent.name, ignore=shutil.ignore_patterns("__pycache__")
        )
    return [*command[: references[0]], f"{BUNDLE}/submitted/{path.name}:{name}", *command[references[0] + 1 :]]


def _side_files_of(command: list[str]) -> SideFiles:
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    parser.add_argument("--mapper", "--combiner", "--reducer", dest="commands", action="append", default=[])
    parser.add_argument("--file", action="append", default=[])
    given, _ = parser.parse_known_args(command)
    return gather_side_files(given.commands, given.file)


def submitted_side_files() -> SideFiles:
    """On the cluster."""
    return pickle.loads((PACKAGE / SIDE_FILES).read_bytes())


def _follow(client: Any, job: str) -> int:
    from aiohttp import ClientError
    from ray.job_submission import JobStatus

    shown = lost = 0

    async def stream() -> None:
        nonlocal shown
        received = 0
        async for text in client.tail_job_logs(job):  # from the start, each time
            print(text[max(0, shown - received) :], end="", flush=True)
            received += len(text)
            shown = max(shown, received)

    while True:
        with suppress(OSError, RuntimeError, ClientError):
            asyncio.run(stream())
        try:
            if (info := client.get_job_info(job)).status.is_terminal():
                break
            lost = 0
        except (OSError, RuntimeError) as error:
            if (lost := lost + 1) > MOST_LOST_POLLS:
                raise FacereduceError(f"lost touch with the cluster, where {job} may go on: {error}") from None
        time.sleep(1)
    if info.status == JobStatus.SUCCEEDED:
        return 0
    cause = f": {info.message}" if info.driver_exit_code is None else ""
    print(f"{job} {info.status.value.lower()}{cause}", file=sys.stderr)
    return info.driver_exit_code if 0 < (info.driver_exit_code or 0) < 256 else 1
