"""A job's values and source files.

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
from facereduce.cluster.fingerprint.source_files import Source, is_ours
from facereduce.cluster.fingerprint.values import ValueDigest
from facereduce.cluster.job.job import Job
from facereduce.cluster.storage.location import Location


class Fingerprint:
    def __init__(self, job: Job) -> None:
        fields = job.fingerprint_fields()
        parts = {"the field code" if name == "code" else name: value for name, value in fields.items()}
        self._values = {name: ValueDigest(value) for name, value in (parts | {"code": type(job)}).items()}
        # One for each field, so that a refusal can say what changed.
        self.digests = {name: value.digest for name, value in self._values.items()}
        paths = [job.data_files] if isinstance(job.data_files, str | os.PathLike) else job.data_files
        self.digests |= {f"data in {path}": _content_digest(Location.parse(path)) for path in paths}

        self._modules = {module for value in self._values.values() for module in value.user_modules}
        classes = {kind.__module__ for kind in type(job).__mro__ if issubclass(kind, Job)}
        self._packages = frozenset(module.partition(".")[0] for module in classes if not is_ours(module))
        self._about = job.describe_run()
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
        digests = earlier["fingerprint"]
        if not earlier.get("is_upgraded"):
            return sorted({name for name, _ in digests.items() ^ self.digests.items()})

        # Formats 1 and 2 named our classes in another way, and had other fields. What a run said of itself fills in.
        def differs(name: str) -> bool:
            if name in digests and not (name in self._values and self._values[name].names_our_code):
                return digests[name] != self.digests[name]
            return name in earlier["about"] and earlier["about"][name] != self._about.get(name)

        return sorted(filter(differs, self.digests))

    def reason_to_redo(self, earlier: dict[str, Any]) -> str | None:
        """Why that run's results cannot be trusted, although it was of the same job."""
        if unread := [name for name, value in self._values.items() if value.unreadable and name != "code"]:
            return f"The field {unread[0]} may have changed"
        if earlier.get("is_upgraded") and self.has_users_code:
            return "An earlier release made these results"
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
            for name, value in self._values.items()
            for kind in sorted(value.unreadable)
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
