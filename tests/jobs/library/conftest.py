import shutil
from pathlib import Path

import pytest
from support import HERE

from facereduce import Library


@pytest.fixture(scope="session")
def home_as_made(shared, models, tmp_path_factory):
    """Six photos of each of four people, of whom Ann and Bo are in the gallery, and their library. Read only."""
    folder, lfw = tmp_path_factory.mktemp("home"), shared / "data/lfw/photos"
    people = {"Ann Lee": "Silvio_Berlusconi", "Bo Berg": "Tony_Blair", "cy": "Hugo_Chavez", "di": "Paul_Bremer"}
    for name in "photos", "gallery", "later":
        (folder / name).mkdir()
    for name, person in people.items():
        first, *others = sorted((lfw / person).iterdir())
        if name[0].isupper():
            shutil.copy(first, folder / f"gallery/{name}.jpg")
        for number, path in enumerate(others[:8]):
            shutil.copy(path, folder / ("photos" if number < 6 else "later") / f"{name[0].lower()}{number}.jpg")
    Library(folder / "lib").update(folder / "photos", gallery=folder / "gallery", **HERE)
    return folder


@pytest.fixture
def lib(home_as_made, tmp_path, monkeypatch):
    """In a copy of its own, as the current folder."""
    monkeypatch.chdir(shutil.copytree(home_as_made, tmp_path / "home"))
    hidden = home_as_made.rename(home_as_made.with_name("hidden"))  # so that the copy seems to have moved
    try:
        assert Library("lib").status()["roots"] == [str(Path("photos").absolute())]
    finally:
        hidden.rename(home_as_made)
    return Library("lib")


@pytest.fixture
def detected(monkeypatch):
    """The digests that reach the detector."""
    from facereduce.jobs.library.scan import ScanNewFiles

    digests, find_faces = [], ScanNewFiles.find_faces

    def spy(self, batch, search):
        digests.extend(batch["key"].to_pylist())
        return find_faces(self, batch, search)

    monkeypatch.setattr(ScanNewFiles, "find_faces", spy)
    return digests
