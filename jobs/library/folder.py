"""Making a library's folder, in a place that is fit for one."""

import os
import re

from facereduce import FacereduceError
from facereduce.jobs.store.store import is_library, refuse_lost_decisions
from facereduce.toolkit import Location

_OVER_A_NETWORK = re.compile(
    r"nfs|cifs|smb|afp|dav|ceph|lustre|gluster|sshfs|s3fs|gcsfuse|rclone|blobfuse|mountpoint|gvfs"
)


def refuse_unsafe_place(location: Location) -> None:
    if kind := "a store" if location.root else _network_file_system(location.real().path):
        raise FacereduceError(
            f"{location} is on {kind}, where SQLite could lose decisions. Keep the library on a disk of this machine. "
            "Its photos may lie anywhere."
        )


def make_folder(location: Location) -> None:
    refuse_lost_decisions(location)
    if not is_library(location) and (location.stat() or not location.seems_unmounted()):
        raise FacereduceError(f"{location} holds other files. A library needs a folder of its own, before the PHOTOS.")
    location.make_folder(private=True)
    os.chmod(location.path, 0o700)


def holds(folder: Location, location: Location) -> bool:
    """Or is it, by whatever links."""
    outer, inner = folder.real(), location.real()
    return outer.root == inner.root and f"{inner.path}/".startswith(f"{outer.path.rstrip('/')}/")


def _network_file_system(path: str) -> str | None:
    import psutil

    above = [
        each for each in psutil.disk_partitions(all=True) if f"{path}/".startswith(f"{each.mountpoint.rstrip('/')}/")
    ]
    kind = max(reversed(above), key=lambda each: len(each.mountpoint)).fstype if above else ""
    return f"a network disk ({kind})" if _OVER_A_NETWORK.search(kind) else None
