"""Fetching a published model. A file gets its name only when it is whole and has its SHA-256."""

import fcntl
import hashlib
import os
import sys
from http import HTTPStatus
from http.client import HTTPException
from pathlib import Path
from typing import BinaryIO, Protocol
from urllib.request import Request, urlopen

from rich.console import Console
from rich.progress import BarColumn, DownloadColumn, Progress, TransferSpeedColumn

from facereduce.models.core.errors import ModelError

TRIES_WITHOUT_GAIN = 2  # for each address. A try that brings more of the file is not counted.
TIMEOUT_SECONDS = 30
HUGGING_FACE = "https://huggingface.co"  # for which HF_ENDPOINT may name a mirror


class Download(Protocol):
    @property
    def size(self) -> int: ...

    @property
    def sha256(self) -> str: ...

    @property
    def urls(self) -> tuple[str, ...]: ...


def fetch(file: Download, target: Path) -> None:
    """One process fetches while others wait. What a cut connection or a killed process had is not fetched again."""
    partial = target.with_name(f".{target.name}.partial")
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        with target.with_name(f".{target.name}.lock").open("ab") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if target.exists() and _is_whole(file, target):
                return
            cause = f"{target} is damaged. " if target.exists() else ""
            print(f"{cause}Fetching {target.name} ({file.size / 1e6:.1f} MB) into {target.parent}", file=sys.stderr)
            _complete(file, partial)
            partial.replace(target)
    except OSError as error:
        raise ModelError(
            f"could not fetch {target.name}: {error}. Without a network, run `facereduce models --fetch` on another "
            f"machine, or download {file.urls[0]}, and put the file in {target.parent}, or in any folder that "
            "FACEREDUCE_MODELS names."
        ) from None


def _is_whole(file: Download, path: Path) -> bool:
    with path.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest() == file.sha256


def _complete(file: Download, partial: Path) -> None:
    failure: object = None
    for url in file.urls:
        tries, most_held = TRIES_WITHOUT_GAIN, 0
        while tries:
            try:
                with partial.open("ab") as stream:
                    _append_rest(url, stream, file.size)
                if _is_whole(file, partial):
                    return
                partial.unlink()
                failure = "the download does not have the expected SHA-256"
            except (OSError, HTTPException) as error:
                failure = error
            held = partial.stat().st_size if partial.exists() else 0
            tries, most_held = tries - (held <= most_held), max(held, most_held)
    raise OSError(failure)


def _append_rest(url: str, stream: BinaryIO, size: int) -> None:
    if stream.tell() >= size:
        return
    url = url.replace(HUGGING_FACE, os.environ.get("HF_ENDPOINT", "").rstrip("/") or HUGGING_FACE, 1)
    request = Request(url, headers={"Range": f"bytes={stream.tell()}-"} if stream.tell() else {})
    bar = Progress(BarColumn(), DownloadColumn(), TransferSpeedColumn(), console=Console(stderr=True))
    with urlopen(request, timeout=TIMEOUT_SECONDS) as response, bar:
        if response.status != HTTPStatus.PARTIAL_CONTENT:
            stream.truncate(stream.seek(0))
        task = bar.add_task("", total=size, completed=stream.tell())
        while stream.tell() < size:
            if not (chunk := response.read1(min(1 << 18, size - stream.tell()))):
                raise OSError(f"the connection ended after {stream.tell():,} of {size:,} bytes")
            bar.advance(task, stream.write(chunk))
