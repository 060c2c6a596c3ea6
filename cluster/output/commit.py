from dataclasses import dataclass, field

from facereduce.cluster.output.files import OutputFile


@dataclass(slots=True)
class Commit:
    """What a successful attempt made. It is reused while `made_from` and `variant` are the same."""

    phase: str
    made_from: str  # names its input
    variant: str = ""  # a digest of whatever else it depends on
    number: int = 0  # of its task
    files: dict[str, int] = field(default_factory=dict)  # name -> size
    written: list[OutputFile] = field(default_factory=list)  # the merged file, or those that the job wrote
    counters: dict[str, int] = field(default_factory=dict)
    seconds: dict[str, float] = field(default_factory=dict)
    damage: list[str] = field(default_factory=list)
    try_again: bool = False  # the machine was at fault for some of its errors, so a rerun does it again
    columns: str = ""  # a digest of the schema of its part or its shuffled tables
    shuffled: int = 0  # rows that a map wrote for the reducers, or that a reducer read
    sorted_runs: int = 0  # in its shuffle file
    bases: list[str] = field(default_factory=list)  # the folders that its photos' names are relative to
    corrected: list[str] = field(default_factory=list)  # in format 2, digests whose rows are no longer as scanned

    def file(self, role: str) -> str | None:
        return next((name for name in self.files if name.startswith(role)), None)
