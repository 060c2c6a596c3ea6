"""A gallery's photos in a library. They are no rows, and only their embeddings are kept."""

import numpy as np

from facereduce.jobs.results.names import tidy_name
from facereduce.jobs.store.database import JSON_LIST, json_list
from facereduce.jobs.store.decisions import Decisions
from facereduce.jobs.store.settings import Settings


class Portraits:
    def __init__(self, decisions: Decisions) -> None:
        self._decisions, self._model = decisions, Settings.of(decisions).model

    def embeddings(self, person: int | None = None) -> dict[str, np.ndarray]:
        """By digest, those of the library's model: one person's, or all."""
        query, parameters = "SELECT digest, embedding FROM portraits WHERE model = ?", [self._model]
        if person:
            query += f" AND person IN {JSON_LIST} ORDER BY digest"
            parameters.append(json_list(self._decisions.with_former(person)))
        return {digest: np.frombuffer(data, np.float32) for digest, data in self._decisions.rows(query, *parameters)}

    def of_other_models(self) -> dict[str, str]:
        """By digest, where each was."""
        return dict(self._decisions.rows("SELECT digest, source FROM portraits WHERE model != ?", self._model))

    def replace(self, origin: str, portraits: list[tuple[str, str, str, np.ndarray]]) -> None:
        """All whose sources begin with `origin`. Each is a digest, a source, a name and an embedding."""
        decisions = self._decisions
        with decisions.transaction():
            query = f"DELETE FROM portraits WHERE substr(source, 1, ?) = ? OR digest IN {JSON_LIST} RETURNING person"
            people = set(decisions.column(query, len(origin), origin, json_list(digest for digest, *_ in portraits)))
            for digest, source, name, embedding in portraits:
                if tidy_name(name) and (person := decisions.person_brought_in_as(tidy_name(name))):
                    row = digest, source, person, self._model, embedding.tobytes()
                    decisions.run("REPLACE INTO portraits VALUES (?, ?, ?, ?, ?)", *row)
                    people.add(person)
            self._note_changed(people)

    def set_embeddings(self, embeddings: dict[str, np.ndarray]) -> None:
        query, people = "UPDATE portraits SET model = ?, embedding = ? WHERE digest = ? RETURNING person", set()
        with self._decisions.transaction():
            for digest, embedding in embeddings.items():
                people.update(self._decisions.column(query, self._model, embedding.tobytes(), digest))
            self._note_changed(people)

    def _note_changed(self, people: set[int]) -> None:
        now = self._decisions.successors()
        self._decisions.note_changes({now.get(person, person) for person in people})
        for person in people:
            self._decisions.drop_if_unused(person)
