"""Finding, naming and grouping faces."""

from facereduce.jobs.faces.job import Faces

__all__ = ["Faces"]
