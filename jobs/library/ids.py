"""Each photo's `image_id`."""

from facereduce.jobs.store.database import JSON_LIST, json_list
from facereduce.jobs.store.rows import places_where
from facereduce.jobs.store.store import Store
from facereduce.toolkit import Claimant, distinct_ids


def give_ids(store: Store) -> None:
    """As `faces` would: each photo's path below its root or in its archive, and more of it where those clash."""
    catalogue = store.catalogue
    with catalogue.changing():
        catalogue.run("UPDATE places SET image_id = key WHERE image_id != key")
        clashing = "key IN (SELECT key FROM places GROUP BY key HAVING count(*) > 1) AND is_here ORDER BY places.id"
        places = [place for some in places_where(store, clashing) for place in some]
        claimants = [
            Claimant(each.key, each.source.removesuffix(f"/{each.key}") if each.is_loose else each.source)
            for each in places
        ]

        def are_keys(texts: list[str]) -> list[bool]:
            keys = set(catalogue.column(f"SELECT key FROM places_here WHERE key IN {JSON_LIST}", json_list(texts)))
            return [text in keys for text in texts]

        ids = zip(distinct_ids(claimants, are_keys), (place.id for place in places), strict=True)
        catalogue.executemany("UPDATE places SET image_id = ? WHERE id = ?", ids)
