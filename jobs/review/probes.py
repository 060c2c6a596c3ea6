"""Looking for the face in a photo that was dropped in. Neither the photo nor its embedding is kept."""

import secrets
import threading
from collections import OrderedDict
from typing import NamedTuple

import numpy as np

from facereduce import FacereduceError
from facereduce.jobs.faces.find import default_cut, main_face
from facereduce.jobs.faces.model_job import model_errors_are_fatal, models_of
from facereduce.jobs.store.database import json_list
from facereduce.jobs.store.store import Store
from facereduce.models.people.packing import cosines_in_chunks
from facereduce.models.pipeline.catalogue import ModelChoice

MOST_KEPT = 20


class Found(NamedTuple):
    digests: list[str]
    remarks: list[str]


class Probes:
    """The latest searches, in memory, so that each has a URL and pages."""

    def __init__(self) -> None:
        self._found: OrderedDict[str, Found] = OrderedDict()
        self._one_at_a_time = threading.Lock()

    def add(self, store: Store, photo: bytes, name: str) -> str:
        with self._one_at_a_time:
            self._found[id := secrets.token_hex(4)] = _search(store, photo, name)
            if len(self._found) > MOST_KEPT:
                self._found.popitem(last=False)
        return id

    def get(self, id: str) -> Found:
        if found := self._found.get(id):
            return found
        raise FacereduceError("a search by photo is not kept for long. Drop the photo in again.")

    def clear(self) -> None:
        with self._one_at_a_time:
            self._found.clear()


def _search(store: Store, photo: bytes, name: str) -> Found:
    with model_errors_are_fatal():
        models = models_of(store.settings.models, ModelChoice())
        probe, remarks = main_face(photo, name, models)
    if not store.catalogue.vector_count():
        return Found([], remarks)
    least, top = default_cut(models)
    cosines = np.concatenate([some[:, 0] for _, some in cosines_in_chunks(store.catalogue.all_vectors(), probe[None])])
    faces = np.flatnonzero(cosines > least)
    query = """SELECT digest FROM json_each(?) CROSS JOIN faces ON faces.id = value
        CROSS JOIN photos ON photos.id = photo WHERE coalesce(verdict, '') NOT IN ('forgotten', 'no face')"""
    return Found(store.catalogue.column(query, json_list(faces[np.argsort(-cosines[faces])][:top].tolist())), remarks)
