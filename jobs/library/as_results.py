"""A library's rows as a file, for the jobs that read face results. Their workers never open SQLite."""

from facereduce.jobs.results.face_rows import row_schema
from facereduce.jobs.store.roots import roots_in
from facereduce.jobs.store.rows import all_rows
from facereduce.jobs.store.store import CACHE, Store
from facereduce.toolkit import InputFile, Location, Parquet, about_file, with_about


def written_rows(store: Store, with_embeddings: bool) -> Location:
    """It is written again only if the library has changed."""
    folder = Location.parse(store.folder / CACHE)
    file = folder / ("embeddings.parquet" if with_embeddings else "rows.parquet")
    with store.catalogue.transaction(writes=False):
        about = about_rows(store) | {"embeddings": with_embeddings, "recognisable": with_embeddings}
        if not (entry := file.stat()) or about_file(InputFile.alone(file, entry)) != about:
            folder.make_folder(private=True)
            store.decisions.forgotten_names().save(folder)
            with file.replacing(private=True) as stream:
                schema = with_about(row_schema(with_embeddings, confirmed=True), about)
                Parquet(1 << 20)(stream, schema, all_rows(store, with_embeddings))
    return file


def about_rows(store: Store) -> dict[str, object]:
    settings, roots = store.settings, [str(root.location) for root in roots_in(store.decisions).values()]
    origin = {"inputs": roots, "damage": store.catalogue.damage(), "runs": [], "files_skipped": 0, "copies_skipped": 0}
    return settings.models | {
        "turned": settings.turned,
        "dated": True,
        "origin": origin,
        "version": store.catalogue.setting("version"),
    }
