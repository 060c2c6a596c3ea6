"""Another gallery, with kept embeddings."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from support import HERE, cat, names_in, write

from facereduce import FacereduceError, run
from facereduce.jobs.faces import Faces
from facereduce.jobs.faces.match import Match
from facereduce.jobs.faces.model_job import ModelJob
from facereduce.jobs.faces.name import Naming
from facereduce.jobs.forget.command import forget
from facereduce.models.people.gallery import Gallery


@pytest.fixture
def seen(monkeypatch):
    """Every file that a model is given."""
    files, find_faces = [], ModelJob.find_faces

    def spying(job, batch, search):
        files.extend(batch["value"].to_pylist())
        return find_faces(job, batch, search)

    monkeypatch.setattr(ModelJob, "find_faces", spying)
    return files


COMMANDS = {
    "faces": lambda: run(Faces("gallery", keep_embeddings=True), "photos", "faces", **HERE),
    "named": lambda: run(Match("faces", "gallery"), "faces", "named", **HERE),
}


@pytest.mark.parametrize("output", COMMANDS)
def test_the_same_command_renames_and_embeds_only_the_new_photos(event, seen, output):
    write("gallery/notes.txt", "no photo")
    COMMANDS[output]()
    shutil.copytree("others/fourth", "gallery/Fourth")
    Path("gallery/Zoë").rename("gallery/Zoe")
    shutil.rmtree("gallery/Ann Lee")
    COMMANDS[output]()
    assert sorted(seen) == sorted(path.read_bytes() for path in Path("gallery/Fourth").iterdir())
    run(Faces("gallery"), "photos", "fresh", **HERE)
    assert names_in(output) == names_in("fresh") and {"Fourth", "Zoe"} <= set(names_in(output).values())
    assert [(str(path), path.stat().st_mode & 0o077) for path in Path().rglob("gallery.rows")] == [
        ("faces/_facereduce/cache/gallery.rows", 0)
    ]


def test_the_gallerys_embeddings_go_with_the_person_and_with_the_others(event, seen):
    cache = Path("faces/_facereduce/cache/gallery.rows")
    forget("gallery/Zoë", ["faces"], yes=True)
    assert not cache.exists()
    for number in range(2):
        seen.clear()
        write(f"photos/{number}.jpg", "")
        COMMANDS["faces"]()
    assert sorted(filter(None, seen)) == sorted(path.read_bytes() for path in Path("gallery/Zoë").iterdir())
    run(Faces("gallery"), "photos", "faces", overwrite=True, **HERE)
    assert not cache.exists() and "embedding" not in cat("faces")[-1]["faces"][0]


def test_many_warnings_are_summed_up(event, capsys):
    for number in range(30):
        write(f"gallery/Nobody/{number}.jpg", str(number))
    COMMANDS["faces"]()
    said = capsys.readouterr().err
    assert len(said.splitlines()) == 11 and "in all, 30 photos are left out" in said
    assert len(Path("faces/_facereduce/cache/gallery.txt").read_text().splitlines()) == 30


def test_a_raised_threshold_is_said(models, capsys):
    vectors = np.random.default_rng(0).normal(size=(60, 128)) + 0.7  # as among relatives
    names, naming = list(map(str, range(60))), Naming(None)
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
    naming.gallery = Gallery.build(names, names, vectors, models.thresholds)
    naming.report()
    assert f"raised by {naming.gallery.tightened_by:.3f}" in capsys.readouterr().err


def test_a_gallery_that_is_left_out_costs_no_name(event):
    with pytest.raises(FacereduceError, match="would lose every name"):
        run(Faces(keep_embeddings=True), "photos", "faces", **HERE)
    assert "Ann Lee" in names_in("faces").values()
