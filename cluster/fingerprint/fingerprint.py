"""What decides whether earlier results may be kept.

A job whose fields, data files or reachable code differ is another job, and is refused. Behind that stands a blunter
rule: if any source file that the job had loaded was edited, all is done again.
"""

import hashlib
import os
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from facereduce.cluster.core.errors import FacereduceError
from facereduce.cluster.fingerprint import source_files
from facereduce.cluster.fingerprint.source_files import Source
from facereduce.cluster.fingerprint.values import Walk
from facereduce.cluster.formats.photos.reader import Photos
from facereduce.cluster.job.extended_job import extended
from facereduce.cluster.job.job import Job, defines
from facereduce.cluster.output.stored_names import is_ours
from facereduce.cluster.storage.location import Location


class Fingerprint:
    def __init__(self, job: Job) -> None:
        fields = job.fingerprint_fields()
        parts = {"the field code" if name == "code" else name: value for name, value in fields.items()}
        self._walks = {name: Walk(value) for name, value in (parts | {"code": type(job)}).items()}
        # One for each field, so that a refusal can say what changed.
        self.digests = {name: walk.digest for name, walk in self._walks.items()}
        paths = [job.data_files] if isinstance(job.data_files, str | os.PathLike) else job.data_files
        self.digests |= {f"data in {path}": _content_digest(Location.parse(path)) for path in paths}

        self._modules = {module for walk in self._walks.values() for module in walk.user_modules}
        classes = {kind.__module__ for kind in type(job).__mro__ if issubclass(kind, Job)}
        self._packages = frozenset(module.partition(".")[0] for module in classes if not is_ours(module))
        self._chooses_partitions = defines(job, "partition")
        self._revision = extended(job).revision
        # In format 1, the copies to be skipped were part of the fingerprint.
        is_stock_photos = isinstance(job.input_format, Photos) and is_ours(type(job.input_format).__module__)
        self._since_dropped = {"skip-copies"} | ({"input_format"} if is_stock_photos and not self._packages else set())
        self.has_users_code = bool(self._modules or self._packages)
        if self.has_users_code:
            source_files.forget_edited_modules(in_use=self._modules)

    @property
    def watched_packages(self) -> frozenset[str] | None:
        """For `loaded_sources`. None for a built-in job, which no edit of the program that runs it can change."""
        return self._packages if self.has_users_code else None

    def sources_here(self) -> list[Source]:
        if not self.has_users_code:
            return []
        script = source_files.loaded_source("__main__") if "__main__" in self._modules else None
        return [*source_files.loaded_sources(self._packages), *filter(None, [script])]

    def differences(self, earlier: dict[str, Any]) -> list[str]:
        """The names that make it another job than that of an earlier run's record."""
        changed = self._changed(earlier)
        if "sources" not in earlier and self.has_users_code:  # format 1 missed some fields: see `doubt`
            changed &= earlier["fingerprint"].keys()
        return sorted(changed)

    def _changed(self, earlier: dict[str, Any]) -> set[str]:
        changed = {name for name, _ in earlier["fingerprint"].items() ^ self.digests.items()}
        return changed if "sources" in earlier else changed - self._since_dropped

    def doubt(self, earlier: dict[str, Any]) -> str | None:
        """Why that run's results cannot be trusted, although it was of the same job."""
        if unread := [name for name, walk in self._walks.items() if walk.unreadable and name != "code"]:
            return f"The field {unread[0]} may have changed"
        if earlier.get("revision", 1) != self._revision:
            return "The job, or something that it obeys, was revised"
        if "sources" not in earlier:
            imports_late = any(walk.imports_users_module for walk in self._walks.values())
            if imports_late or self._chooses_partitions or self._changed(earlier):
                return "Release 0.1.0 did not record all that this job depends on"
        for source in map(Source._make, earlier.get("sources", ())):
            if source_files.digest_now(source) not in (None, source.digest):
                return f"{source.path} was edited"
        return None

    def blind_spots(self, earlier: dict[str, Any]) -> list[str]:
        """A sentence on each thing that could change unnoticed."""
        said = [
            f"The job's code refers to a {kind}, which cannot be fingerprinted. If it changes, use --overwrite."
            if name == "code"
            else f"The field {name} holds a {kind}, which cannot be fingerprinted, so each run starts afresh. Make it "
            "in `setup`, or leave it out of `fingerprint_fields`."
            for name, walk in self._walks.items()
            for kind in sorted(walk.unreadable)
        ]
        return said + [
            f"The job imported {source.path}, which is not here. If that has changed, use --overwrite."
            for source in map(Source._make, earlier.get("sources", ()))
            if source_files.digest_now(source) is None
        ]


def with_sources(recorded: Iterable[Source], loaded: Iterable[Source]) -> list[Source]:
    by_module = {source.module: source for source in map(Source._make, recorded)}
    for source in loaded:
        known = by_module.setdefault(source.module, source)
        if known.path == source.path and known.digest != source.digest:
            raise FacereduceError(f"{source.path} was edited after the job had loaded it. Run the job again.")
    return list(by_module.values())


def _content_digest(location: Location) -> str:
    """By content, since copying a file to another machine changes its date."""

    def digest(name: str) -> bytes:
        with (location / name if name else location).open() as stream:
            content = hashlib.sha256(os.fsencode(name) + b"\0")
            while chunk := stream.read(8 << 20):
                content.update(chunk)
        return content.digest()

    if location.is_folder():
        names = sorted(entry.name for entry in location.files(lambda name: name.startswith(".")))
    elif location.stat():
        names = [""]
    else:
        raise FacereduceError(f"{location} is among the job's data_files, and does not exist.")
    with ThreadPoolExecutor(16) as pool:
        return hashlib.sha256(b"".join(pool.map(digest, names))).hexdigest()[:16]
