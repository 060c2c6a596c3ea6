"""Finding, naming and grouping faces."""

from facereduce.jobs.faces.scan import Faces

__all__ = ["Faces"]
