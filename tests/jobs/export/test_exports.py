"""Jobs that write files: the engine's part, crops, sidecars and blurred copies."""

import csv
import io
import json
import os
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
from photo_files import JPEG, dng, zip_of
from PIL import Image
from support import HERE, SAMPLES, cat, facereduce, names_in, need, write

from facereduce import BadRecord, FaceFinder, FacereduceError, Photos, Result, run
from facereduce.jobs.export.blur import Blur
from facereduce.jobs.export.crops import ExportCrops
from facereduce.jobs.export.pack import Pack
from facereduce.jobs.export.sidecar import NAMESPACES, Region, Sidecar
from facereduce.jobs.export.table import ExportFaces
from facereduce.jobs.export.xmp import ExportXmp
from facereduce.jobs.faces import Faces
from facereduce.models.images.blur import MARGIN
from facereduce.toolkit import ExtendedJob, Location


class Reverses(ExtendedJob):
    input_format = Photos()
    writes_files = True

    def __init__(self, stop_at=None):
        self.seen, self.stop_at = [], stop_at

    def fingerprint_fields(self):
        return {}

    def map(self, id, data):
        if id == self.stop_at:
            raise KeyboardInterrupt
        self.seen.append(id)
        path = self.write_file(id, data[::-1])
        if data.endswith(b"bad"):
            raise BadRecord("after it wrote")
        yield id, path


def files_in(folder):
    folder = Location.parse(folder)
    return {entry.name: (folder / entry.name).read() for entry in folder.files(lambda name: name.startswith("_"))}


@pytest.mark.parametrize("remote", [False, True])
def test_files_are_committed_resumed_and_removed_with_their_records(request, tmp_path, remote):
    output = f"{request.getfixturevalue('bucket') if remote else tmp_path}/out"
    for name in "a", "b", "sub/c", "z":
        write(tmp_path / f"in/{name}.jpg", JPEG + name.encode())
    write(tmp_path / "in/bad.jpg", JPEG + b"bad")
    with pytest.raises(KeyboardInterrupt):
        run(Reverses("z.jpg"), tmp_path / "in", output, **HERE, split_size=17_000)
    assert not Location.parse(f"{output}/_SUCCESS").stat()
    result = run(job := Reverses(), tmp_path / "in", output, **HERE)
    assert job.seen == ["z.jpg"] and result.counters["errors"] == 1 and Location.parse(f"{output}/_SUCCESS").stat()
    assert files_in(output) == {f"{name}.jpg": (JPEG + name.encode())[::-1] for name in ("a", "b", "sub/c", "z")}
    (tmp_path / "in/sub/c.jpg").unlink()
    Location.parse(f"{output}/a.jpg").delete()
    run(job := Reverses(), tmp_path / "in", output, **HERE)
    assert job.seen == ["a.jpg"] and sorted(files_in(output)) == ["a.jpg", "b.jpg", "z.jpg"] and len(cat(output)) == 3


def test_a_users_file_or_edit_is_never_replaced_unasked(tmp_path):
    source, output = write(tmp_path / "in/a.jpg", JPEG).parent, tmp_path / "out"
    with pytest.raises(FacereduceError, match="both input and output"):
        run(Reverses(), source, source, overwrite=True, **HERE)
    with pytest.raises(FacereduceError, match="accounts for"):
        run(Reverses(), source, write(tmp_path / "mine/a.jpg", "mine").parent, **HERE)
    run(Reverses(), source, output, **HERE)
    write(output / "a.jpg", "retouched")
    write(source / "b.jpg", JPEG)
    run(Reverses(), source, output, **HERE)
    write(source / "a.jpg", JPEG + b"new")
    with pytest.raises(FacereduceError, match="a.jpg was edited"):
        run(Reverses(), source, output, **HERE)
    assert (output / "a.jpg").read_text() == "retouched"
    run(Reverses(), source, output, overwrite=True, **HERE)
    assert (output / "a.jpg").read_bytes().startswith(b"wen")


@pytest.mark.parametrize("split_size", [None, 100])
def test_ids_cannot_lead_outside_and_those_that_clash_get_files_of_their_own(tmp_path, split_size):
    hostile = ["../up.jpg", "/etc/root.jpg", "_facereduce/run.jpg", "x" * 300 + ".jpg", "door/in.jpg"]
    write(tmp_path / "in/a.zip", zip_of(dict.fromkeys([*hostile, "same.jpg"], JPEG)))
    write(tmp_path / "in/b.zip", zip_of({"same.jpg": JPEG + b"2"}))
    (tmp_path / "deep/out").mkdir(parents=True)
    (tmp_path / "deep/out/door").symlink_to(tmp_path / "in")
    result = run(Reverses(), tmp_path / "in", tmp_path / "deep/out", overwrite=True, split_size=split_size, **HERE)
    assert [error["key"] for error in result.errors()] == ["door/in.jpg"] and os.listdir(tmp_path / "deep") == ["out"]
    files = files_in(tmp_path / "deep/out")
    assert (files["a.zip/same.jpg"], files["b.zip/same.jpg"][:1]) == (JPEG[::-1], b"2") and "same.jpg" not in files
    assert "etc/root.jpg" in files and sorted(os.listdir(tmp_path / "in")) == ["a.zip", "b.zip"]


def test_the_flat_table(event):
    write("gallery/corrections.csv", "image_id,x,y,name\nfo0.jpg,125,125,'=1+1\n")
    run(Faces("gallery", keep_embeddings=True), "photos", "faces", **HERE)
    facereduce("export", "faces", "faces", "-o", "flat.csv", "--local")
    expected = [
        (row["image_id"], at, face["name"], *face["box"])
        for row in cat("faces")
        for at, face in enumerate(row["faces"])
    ]
    flat = cat(run(ExportFaces(), "faces", "flat.parquet", **HERE).location)
    assert [tuple(row[key] for key in ("image_id", "face", "name", "x1", "y1", "x2", "y2")) for row in flat] == expected
    rows = list(csv.DictReader(io.StringIO(Path("flat.csv").read_text())))
    assert len(rows) == len(flat) and "'=1+1" in [row["name"] for row in rows] and "embedding" not in rows[0]


def test_crops_come_from_shards_make_a_gallery_and_follow_a_correction(event):
    shards = run(Pack(), "photos", "shards", **HERE)
    run(Faces("gallery"), shards, "named", **HERE)
    run(ExportCrops("named"), "named", "crops", **HERE)
    assert {name: len(os.listdir(f"crops/{name}")) for name in os.listdir("gallery")} == dict.fromkeys(
        os.listdir("gallery"), 5
    )
    assert FaceFinder("crops")("photos/zo1.jpg")[0].name == "Zoë"
    write("gallery/corrections.csv", "image_id,x,y,name\nan0.jpg,125,125,../A/B\n")
    run(Faces("gallery"), shards, "named", **HERE)
    run(ExportCrops("named"), "named", "crops", **HERE)
    assert (len(os.listdir("crops/Ann Lee")), len(os.listdir("crops/%2E.%2FA%2FB"))) == (4, 1)


def test_a_photo_that_has_changed_gives_no_crop_until_it_is_back(event):
    original = Path("photos/an0.jpg").read_bytes()
    shutil.copy("photos/fo0.jpg", "photos/an0.jpg")
    (error,) = run(ExportCrops("faces"), "faces", "crops", **HERE).errors()
    assert "has changed" in error["reason"] and len(os.listdir("crops/Ann Lee")) == 4
    write("photos/an0.jpg", original)
    assert (
        not list(run(ExportCrops("faces"), "faces", "crops", **HERE).errors()) and len(os.listdir("crops/Ann Lee")) == 5
    )


def exiftool(*arguments):
    need(shutil.which("exiftool"), "exiftool is not installed")
    return subprocess.check_output(["exiftool", *map(str, arguments)])


def tags_of(sidecar):
    return json.loads(exiftool("-json", "-struct", "-validate", "-warning", "-all", sidecar))[0]


TO_STORED = {2: "FLIP_LEFT_RIGHT", 3: "ROTATE_180", 4: "FLIP_TOP_BOTTOM", 5: "TRANSPOSE", 6: "ROTATE_90"}
TO_STORED |= {7: "TRANSVERSE", 8: "ROTATE_270"}


def test_regions_lie_on_the_face_as_stored_in_all_eight_orientations(event):
    (upright := Image.new("RGB", (600, 400), "blue")).paste(Image.open("photos/an1.jpg"), (20, 10))
    Path("turned").mkdir()
    for orientation in range(1, 9):
        (exif := Image.Exif())[0x0112] = orientation
        stored = upright.transpose(Image.Transpose[TO_STORED[orientation]]) if orientation > 1 else upright
        stored.save(f"turned/{orientation}.png", exif=exif)
    before = files_in("turned")
    run(Faces("gallery"), "turned", "named", **HERE)
    run(ExportXmp("named"), "named", "turned", **HERE)
    face = upright.crop(cat("named")[0]["faces"][0]["box"])
    for orientation in range(1, 9):
        tags, stored = tags_of(f"turned/{orientation}.png.xmp"), Image.open(f"turned/{orientation}.png")
        (region,), size = tags["RegionInfo"]["RegionList"], tags["RegionInfo"]["AppliedToDimensions"]
        assert (size["W"], size["H"]) == stored.size and "Warning" not in tags
        assert (region["Name"], region["Type"], tags["Subject"]) == ("Ann Lee", "Face", ["Ann Lee"])
        x, y, w, h = (region["Area"][key] * side for key, side in zip("XYWH", stored.size * 2, strict=True))
        expected = face.transpose(Image.Transpose[TO_STORED[orientation]]) if orientation > 1 else face
        cut = stored.crop((x - w / 2, y - h / 2, x + w / 2, y + h / 2)).resize(expected.size)
        assert np.abs(np.asarray(cut, int) - expected).mean() < 6
    assert before.items() <= files_in("turned").items()


def test_a_sidecar_keeps_what_it_held_gains_nothing_twice_and_loses_a_wrong_name(event):
    pet = "{Name=Rex,Type=Pet,Area={X=0.1,Y=0.1,W=0.1,H=0.1}}"
    theirs = f"-RegionInfo={{AppliedToDimensions={{W=250,H=250,Unit=pixel}},RegionList=[{pet}]}}"
    exiftool("-o", "photos/an0.jpg.xmp", "-xmp:Rating=4", "-Subject=holiday", "-xmp:Description=Grüße", theirs)
    write("photos/an1.jpg.xmp", "not XML")

    def export(**options):
        result = run(ExportXmp("faces"), "faces", "photos", **HERE | options)
        assert [error["key"] for error in result.errors()] == ["an1.jpg"]
        tags = tags_of("photos/an0.jpg.xmp")
        assert (tags["Rating"], tags["Description"]) == (4, "Grüße") and Path(
            "photos/an1.jpg.xmp"
        ).read_text() == "not XML"
        return tags["Subject"], [region["Name"] for region in tags["RegionInfo"]["RegionList"]]

    assert export() == (["holiday", "Ann Lee"], ["Rex", "Ann Lee"])
    first = files_in("photos")
    export(overwrite=True)
    assert files_in("photos") == first and tags_of("photos/bo0.jpg.xmp")["TagsList"] == ['People/Bo "B" O\'Neil']
    for name, expected in ("<A & B>", ["<A & B>"]), ("", []):
        write("gallery/corrections.csv", f"image_id,x,y,name\nan0.jpg,125,125,{name}\n")
        run(Faces("gallery", keep_embeddings=True), "photos", "faces", **HERE)
        assert export() == (["holiday", *expected], ["Rex", *expected])


def test_a_sidecar_in_attribute_form_keeps_its_line_breaks_and_the_names_that_others_gave():
    spaces = " ".join(
        f'xmlns:{short}="{NAMESPACES[name]}"' for short, name in [("m", "mwg-rs"), ("a", "stArea"), ("dc", "dc")]
    )
    held = f"""<rdf:RDF xmlns:rdf="{NAMESPACES["rdf"]}">
      <rdf:Description {spaces} dc:source="one&#xA;two" dc:subject="lone">
        <m:Regions><rdf:Description><m:RegionList><rdf:Bag><rdf:li>
          <rdf:Description m:Name="Theirs"><m:Area a:x=".5" a:y=".5" a:w=".2" a:h=".2"/></rdf:Description>
        </rdf:li></rdf:Bag></m:RegionList></rdf:Description></m:Regions>
      </rdf:Description>
    </rdf:RDF>"""
    regions = [Region("Overruled", 0.5, 0.5, 0.2, 0.2), Region("Added", 0.1, 0.1, 0.1, 0.1)]
    once = Sidecar(held.encode()).with_faces(regions, (9, 9))
    assert Sidecar(once).with_faces(regions, (9, 9)) == once and b"Overruled" not in once
    assert all(text in once for text in (b"one&#xA;two", b">lone<", b'"Theirs"', b">Added<"))


def test_exports_of_the_first_releases_results(first_release, weights, portraits, tmp_path):
    model = "--weights", weights.path
    options = "--gallery", portraits, *model, "--keep-embeddings", "--local"
    facereduce("faces", portraits, "-o", old := tmp_path / "old", *options, env={"PYTHONPATH": str(first_release)})
    assert len(cat(run(ExportFaces(), old, tmp_path / "flat.csv", **HERE).location)) == 2
    for job in ExportCrops(old), ExportXmp(old):
        run(job, old, output := tmp_path / type(job).__name__, **HERE)
        assert len(files_in(output)) == 2
    assert facereduce("find", old, portraits / "grace-hopper.jpg", *model).stdout.startswith("grace-hopper.jpg\t0\t")
    facereduce("forget", portraits / "grace-hopper.jpg", old, "--yes", *model)
    facereduce("faces", portraits, "-o", old, *options)
    assert names_in(old) == {"eileen-collins.jpg": "eileen-collins", "grace-hopper.jpg": None}


def test_blur_covers_the_true_faces_of_crowds(shared, models, tmp_path):
    blurred = {
        row["image_id"]: np.reshape(row["blurred"], (-1, 4))
        for row in run(Blur(), shared / "data/wider/photos", tmp_path / "out", **HERE).rows()
    }
    covered = []
    for line in map(json.loads, (shared / "data/wider/truth.jsonl").read_text().splitlines()):
        boxes = blurred[line["image_id"]]
        sizes = boxes[:, 2:] - boxes[:, :2]
        low, high = boxes[:, :2] - MARGIN * sizes, boxes[:, 2:] + MARGIN * sizes
        for true in (np.array(box) for box in line["boxes"] if max(box[2] - box[0], box[3] - box[1]) >= 20):
            shared_area = (np.minimum(high, true[2:]) - np.maximum(low, true[:2])).clip(0).prod(axis=1)
            covered.append(shared_area.max(initial=0) >= 0.8 * np.prod(true[2:] - true[:2]))
    assert len(covered) > 500 and np.mean(covered) >= 0.93


@pytest.mark.parametrize(
    ("options", "clear"),
    [({}, ""), ({"except_gallery": "gallery"}, "an bo zo"), ({"only_gallery": "gallery"}, "fi fo")],
)
def test_nobody_who_is_blurred_is_recognised(event, options, clear):
    run(Blur(**options), "photos", "public", **HERE)
    shutil.copytree("gallery", "others", dirs_exist_ok=True)
    named = [
        row["image_id"]
        for row in run(Faces("others"), "public", "seen", **HERE).rows()
        if any(face["name"] for face in row["faces"])
    ]
    assert {id[:2] for id in named} == set(clear.split()) and len(named) >= 4 * len(clear.split())
    assert sorted(files_in("public")) == sorted(os.listdir("photos"))


def test_nothing_but_pixels_survives_and_a_bad_photo_is_never_copied(models, tmp_path):
    hopper, secret = Image.open(SAMPLES / "grace-hopper.jpg"), "SECRET"
    (exif := Image.Exif())[0x010E], exif[0x0112] = secret, 6
    (photos := tmp_path / "photos").mkdir()
    for name in "a.jpg", "a.png", "a.webp", "a.tiff", "a.avif":
        hopper.rotate(90, expand=True).save(photos / name, exif=exif, xmp=secret.encode(), comment=secret)
    write(photos / "a.jpg", (photos / "a.jpg").read_bytes() + f"ftypmp42 {secret}".encode())
    write(photos / "a.dng", dng(hopper))
    write(photos / "cut.jpg", (photos / "a.jpg").read_bytes()[:9000])
    result = run(Blur(), photos, tmp_path / "out", **HERE)
    copies = files_in(tmp_path / "out")
    assert [error["key"] for error in result.errors()] == ["cut.jpg"]
    assert sorted(copies) == ["a.avif", "a.dng.jpg", "a.jpg", "a.png", "a.tiff", "a.webp"]
    for data in copies.values():
        image = Image.open(io.BytesIO(data))
        assert secret.encode() not in data and image.size == hopper.size
        assert np.abs(np.diff(np.asarray(image.convert("L"), int)[150:300, 200:330])).mean() < 1


def test_only_refuses_a_person_whom_it_could_not_recognise(event):
    write("gallery/Shy/a.jpg", "")
    with pytest.raises(FacereduceError, match="no usable photo of Shy"):
        run(Blur(only_gallery="gallery"), "photos", "public", **HERE)
    assert not files_in("public") and not Result.exists(Location.parse("public"))
