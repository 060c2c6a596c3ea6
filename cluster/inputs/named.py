"""Inputs that have names, as for a join."""

from collections.abc import Iterable, Iterator, Mapping
from itertools import groupby

import pyarrow as pa

from facereduce.cluster.core.errors import FacereduceError
from facereduce.cluster.formats.format import Format, InputFile, Piece
from facereduce.cluster.formats.tally import Tally
from facereduce.cluster.inputs.listing import Sources, list_inputs
from facereduce.cluster.storage.location import Location

NamedSources = Mapping[str, Sources]


class NamedFormats(Format):
    """Hands each file to the format of the input that it was listed for."""

    def __init__(self, by_name: Mapping[str, Format], otherwise: Format) -> None:
        self.by_name, self.otherwise = dict(by_name), otherwise

    def of(self, name: str) -> Format:
        return self.by_name.get(name, self.otherwise)

    def cuts(self, piece: Piece, wanted: list[int]) -> list[int]:
        return self.of(piece.file.input_name).cuts(piece, wanted)

    def read(self, piece: Piece, tally: Tally) -> Iterator[pa.Table]:
        return self.of(piece.file.input_name).read(piece, tally)

    def batches(self, pieces: Iterable[Piece], tally: Tally) -> Iterator[pa.Table]:
        for name, own in groupby(pieces, lambda piece: piece.file.input_name):
            yield from self.of(name).batches(own, tally)


def list_named_inputs(inputs: NamedSources, formats: NamedFormats, output: Location) -> list[InputFile]:
    """A file that two inputs name is read once for each."""
    if missing := formats.by_name.keys() - inputs.keys():
        given = ", ".join(filter(None, inputs)) or "none with a name"
        raise FacereduceError(
            f"the job has a format for an input named {min(missing)}, and was given {given}. Pass `run` a dict of "
            "inputs, or use --input NAME=PATH."
        )
    files: list[InputFile] = []
    for name, sources in inputs.items():
        own = formats.of(name).choose(list_inputs(sources, formats.of(name), output))
        files += [file._replace(input_name=name) for file in own] if name else own
    return files
