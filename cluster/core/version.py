"""What made an output."""

import platform
from contextlib import suppress

__version__ = "0.3.0"
FORMAT_VERSION = 3  # of all that is stored
ABOUT = b"facereduce"  # the key of a stored file's metadata: that version, and what the job says of itself


def versions() -> dict[str, str]:
    from importlib import metadata

    found = {"facereduce": __version__, "python": platform.python_version()}
    for name in "numpy", "pillow", "pyarrow", "ray", "torch":
        with suppress(metadata.PackageNotFoundError):
            found[name] = metadata.version(name)
    return found
