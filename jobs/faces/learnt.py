"""`match --learn`: the names that a gallery gives once the results' sure faces have joined its people."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

import numpy as np
import pyarrow as pa

from facereduce.jobs.results.corrections import Corrections
from facereduce.jobs.results.face_rows import FlatFaces
from facereduce.models.core.thresholds import Thresholds
from facereduce.models.people.gallery import once_in_each_photo
from facereduce.models.people.learning import Taught, learn_names


class LearntNames:
    """It goes to the workers, which know a face by the first bits of its embedding."""

    def __init__(
        self,
        names: Sequence[str],
        vectors: np.ndarray,
        results: Iterable[tuple[FlatFaces, pa.Table]],
        corrections: Corrections,
        measured: Thresholds,
        false_name_rate: float,
        threshold: float | None,
    ) -> None:
        """From the person and the embedding of each gallery photo. A corrected face counts as one of those."""
        confirmed = defaultdict(list)
        for name, vector in zip(names, vectors, strict=True):
            confirmed[name].append(vector)
        keys, packed = [np.empty(0, np.uint64)], [np.empty((0, vectors.shape[1] + 1), np.int8)]
        for faces, rows in results:
            if not (is_open := faces.recognisable & faces.has_embedding).any():
                continue
            embeddings = faces.embeddings
            for face, line in {face: line for line, face in corrections.matches(faces, rows)}.items():
                if line.name and is_open[face]:
                    confirmed[line.name].append(embeddings[face].copy())
                is_open[face] = False
            keys.append(_keys(embeddings[is_open]))
            packed.append(faces.packed(is_open))
        self._keys, firsts = np.unique(np.concatenate(keys), return_index=True)  # so copies count once
        archive, taught = (
            np.concatenate(packed)[firsts],
            dict(enumerate(Taught(np.stack(each)) for each in confirmed.values())),
        )
        self._people, self._cosines = learn_names(
            archive, np.ones(len(archive), bool), taught, measured, false_name_rate, threshold
        )
        self._names, self._near_certain = pa.array(confirmed, pa.string()), measured.near_certain

    def name(self, faces: FlatFaces) -> None:
        """The others keep their similarity with the gallery."""
        person, cosine = np.full(len(faces.photo), -1), faces.columns["similarity"].to_numpy(False).copy()
        keys = _keys(faces.embeddings)
        places = np.searchsorted(self._keys, keys).clip(max=len(self._keys) - 1)
        if len(self._keys) and (is_known := (self._keys[places] == keys) & faces.recognisable).any():
            places = places[is_known]
            person[is_known] = self._people[places]
            cosine[person >= 0] = self._cosines[places][self._people[places] >= 0].astype(float).round(4)
        is_named = (person >= 0) & once_in_each_photo(faces.photo, person + 1, cosine, self._near_certain)
        faces.columns |= {"name": self._names.take(pa.array(person, mask=~is_named)), "similarity": pa.array(cosine)}


def _keys(embeddings: np.ndarray) -> np.ndarray:
    return np.ascontiguousarray(embeddings[:, :2], np.float32).view(np.uint64).ravel()
