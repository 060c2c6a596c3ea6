"""The names under which facereduce's own classes and functions enter a fingerprint.

They are fixed strings, and not where the code lives. So code can move, and an output still takes its own rerun. Never
edit one. The classes' own names are stored too, as an output's `job`, so a test holds those.
"""

_MODULES = {
    "cluster.driver": ["run"],
    "cluster.errors": ["BadRecord", "FacereduceError", "TransientError"],
    "cluster.fold": ["mapreduce"],
    "cluster.formats.base": ["Format"],
    "cluster.formats.photos": ["Photos"],
    "cluster.formats.records": ["Records"],
    "cluster.formats.rows": ["Rows"],
    "cluster.formats.writers": ["Parquet", "SequenceFile"],
    "cluster.job": ["Job"],
    "cluster.result": ["Result"],
    "cluster.storage": ["Location"],
    "cluster.workspace": ["Workspace"],
    "jobs.copies": ["WithoutCopies"],
    "jobs.dedup": ["DistinctLines", "DistinctValues", "FirstRawRows", "FirstRows", "WholeLines"],
    "jobs.dedup_images": ["LinkCopies", "PickCopies", "SignPhotos"],
    "jobs.faces": ["Faces"],
    "jobs.group": ["Group"],
    "jobs.index.build": ["BuildIndex"],
    "jobs.index.documents": ["Documents", "PhotoNames"],
    "jobs.index.search": ["Index"],
    "jobs.match": ["Match"],
    "jobs.pack": ["Pack"],
    "jobs.wordcount": ["WordCount"],
    "models.min_face": ["MinFace"],
}
_MODULE_OF = {name: f"facereduce.{module}" for module, names in _MODULES.items() for name in names}


def stored_module(module: str | None, qualified_name: str) -> str | None:
    """The module to record for a class or function. Ours that are not listed count by their name alone."""
    if str(module).partition(".")[0] != "facereduce":
        return module
    return _MODULE_OF.get(qualified_name.partition(".")[0], "facereduce")
