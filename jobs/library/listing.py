"""Comparing the photo folders with the catalogue, one folder at a time. No photo is read."""

import json
import os
import posixpath
from array import array
from collections.abc import Iterator, Sequence
from hashlib import blake2b
from operator import itemgetter

from facereduce import FacereduceError, Photos
from facereduce.jobs.library.folder import holds
from facereduce.jobs.store import decisions
from facereduce.jobs.store.database import JSON_LIST, json_list
from facereduce.jobs.store.roots import Root, exists, exports_in, roots_in, save_root
from facereduce.jobs.store.store import Store
from facereduce.toolkit import Entry, InputFile, Location, StoredOutput, is_clutter

SAMPLE_FILES = 32  # by which a folder is known after a move
FOLDERS_AT_ONCE = 200  # in a transaction
_FILES = "SELECT files.id, root, files.path, listed FROM files JOIN folders ON folders.id = folder"


def remember(store: Store, location: Location) -> None:
    """It takes the place of a root that has moved there, and of those that it holds."""
    roots = roots_in(store.decisions).values()
    if any(_lists(root.location, location) for root in roots):
        return
    moved = next((root for root in roots if _has_moved(store, root, location)), None)
    with store.decisions.transaction():
        save_root(store.decisions, location, moved and moved.id)
        for root in (root for root in roots if root != moved and _lists(location, root.location)):
            store.decisions.run("DELETE FROM roots WHERE id = ?", root.id)


def drop(store: Store, location: Location) -> None:
    roots = roots_in(store.decisions).values()
    if not (root := next((each for each in roots if each.location.real() == location.real()), None)):
        known = ", ".join(str(each.location) for each in roots)
        raise FacereduceError(f"{location} is not one of the library's PHOTOS: {known}")
    store.decisions.run("DELETE FROM roots WHERE id = ?", root.id)


def list_changes(store: Store) -> None:
    """Marks files as waiting, absent or back."""
    catalogue = store.catalogue
    unseen = {
        (root, path): (id, stamp)
        for id, root, path, stamp in catalogue.rows("SELECT id, root, path, stamp FROM folders")
    }
    changed: list[tuple[Root, bytes, bytes | None, list[Entry]]] = []
    for root in roots_in(store.decisions).values():
        for entries in _folders_of(root, _own_pictures_in(store, root)):
            path, stamp = os.fsencode(posixpath.dirname(entries[0].name)), None if root.is_file else _stamp(entries)
            if not stamp or unseen.get((root.id, path), (0, None))[1] != stamp:
                changed.append((root, path, stamp, entries))
            unseen.pop((root.id, path), None)
            if len(changed) >= FOLDERS_AT_ONCE:
                _compare_all(store, changed)
                changed = []
    _compare_all(store, changed)
    if gone := [id for id, stamp in unseen.values() if stamp != b""]:
        with catalogue.changing():
            _set_presence(
                store, catalogue.column(f"SELECT id FROM files WHERE folder IN {JSON_LIST}", json_list(gone)), False
            )
            catalogue.run(f"UPDATE folders SET stamp = x'' WHERE id IN {JSON_LIST}", json_list(gone))
    mended = [id for id, file in files_where(store, "state = 'unreadable' AND is_here").items() if is_readable(file)]
    if mended:
        catalogue.run(f"UPDATE files SET state = 'waiting' WHERE id IN {JSON_LIST}", json_list(mended))


def files_where(store: Store, condition: str, *parameters: object) -> dict[int, InputFile]:
    bases = {id: root.base for id, root in roots_in(store.decisions).items()}
    rows = store.catalogue.rows(f"{_FILES} WHERE {condition}", *parameters)
    return {
        id: InputFile(bases[root], os.fsdecode(path), *json.loads(facts)[:3])
        for id, root, path, facts in rows
        if root in bases
    }


def is_readable(file: InputFile) -> bool:
    return bool(file.location.stat()) and file.is_readable()


def _own_pictures_in(store: Store, root: Root) -> tuple[str, ...]:
    """The folders of crops and blurred copies that were exported into it, as prefixes of paths."""
    inside = (each for each in exports_in(store.decisions) if holds(root.location, each) and each.is_folder())
    own = (each for each in inside if (output := StoredOutput.at(each)) and output.job != "ExportXmp")
    return tuple(f"{posixpath.relpath(each.real().path, root.location.real().path)}/" for each in own)


def _folders_of(root: Root, left_out: tuple[str, ...]) -> Iterator[list[Entry]]:
    """Sidecars too, so that a folder's stamp follows them. Any library in there is passed over."""
    if root.is_file:
        yield from ([entry] for entry in [root.location.stat()] if entry)
        return
    try:
        for entries in root.location.files_by_folder(_is_passed_over):
            prefix = entries[0].name[: entries[0].name.rfind("/") + 1]
            if prefix + decisions.FILE_NAME in map(itemgetter(0), entries):
                left_out += (prefix,)
            if not prefix.startswith(left_out):
                yield entries
    except PermissionError as error:
        raise FacereduceError(f"{root.location} cannot be listed: {error.strerror}") from None


def _is_passed_over(name: str) -> bool:
    return name[0] in "._@" and (name[0] == "." or (is_clutter(name) and not name.lower().endswith(".xmp")))


def _stamp(entries: list[Entry]) -> bytes:
    """If the disk lists them in another order, that only costs a closer look."""
    names, sizes, times, problems, _ = zip(*entries, strict=True)
    texts, numbers = os.fsencode("\0".join(names + problems)), array("q", sizes + times).tobytes()
    return blake2b(texts + numbers, digest_size=12).digest()


def _compare_all(store: Store, folders: Sequence[tuple[Root, bytes, bytes | None, list[Entry]]]) -> None:
    listings = [(root, path, stamp, _with_facts(root, entries)) for root, path, stamp, entries in folders]
    with store.catalogue.transaction(writes=bool(listings)):
        for each in listings:
            _compare(store, *each)


def _with_facts(root: Root, entries: list[Entry]) -> dict[bytes, str]:
    """By path, what the catalogue's `listed` holds."""
    files = Photos().with_sidecars(
        [InputFile(root.base, *each) for each in sorted(entries) if not is_clutter(posixpath.basename(each.name))]
    )
    return {
        os.fsencode(file.name): json.dumps([file.size, file.modified, file.problem, *file.sidecars]) for file in files
    }


def _compare(store: Store, root: Root, path: bytes, stamp: bytes | None, files: dict[bytes, str]) -> None:
    catalogue = store.catalogue
    folder = catalogue.value(
        "INSERT INTO folders VALUES (NULL, ?, ?, ?3) ON CONFLICT DO UPDATE SET stamp = ?3 RETURNING id",
        root.id,
        path,
        stamp,
    )
    known = catalogue.rows("SELECT id, path, listed, is_here FROM files WHERE folder = ?", folder)
    _set_presence(store, [id for id, name, _, is_here in known if is_here and name not in files], False)
    _set_presence(store, [id for id, name, _, is_here in known if not is_here and name in files], True)
    same = {name for _, name, facts, _ in known if files.get(name) == facts}
    catalogue.executemany(
        """INSERT INTO files (folder, path, listed, state) VALUES (?, ?, ?3, 'waiting')
        ON CONFLICT DO UPDATE SET listed = ?3, state = 'waiting'""",
        ((folder, name, facts) for name, facts in files.items() if name not in same),
    )


def _set_presence(store: Store, files: list[int], is_here: bool) -> None:
    if files:
        with store.catalogue.changing():
            store.catalogue.run(f"UPDATE files SET is_here = ? WHERE id IN {JSON_LIST}", is_here, json_list(files))
            store.catalogue.recount_files(files)
            store.catalogue.set("is_unfinished", True)


def _lists(folder: Location, location: Location) -> bool:
    below = posixpath.relpath(f"/{location.real().path}", f"/{folder.real().path}")
    return holds(folder, location) and (below == "." or not any(map(is_clutter, below.split("/"))))


def _has_moved(store: Store, root: Root, to: Location) -> bool:
    if root.is_file or to.stat() or (exists(root.location) and not root.location.seems_unmounted()):
        return False
    sample = files_where(store, "root = ? ORDER BY is_here DESC, random() LIMIT ?", root.id, SAMPLE_FILES).values()
    return 2 * sum(bool(entry := (to / file.name).stat()) and entry.size == file.size for file in sample) > len(sample)  # type: ignore[union-attr]
