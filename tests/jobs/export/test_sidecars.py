"""`export xmp`, by exiftool's reading of what it writes."""

import json
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
from photo_files import dng, zip_of
from PIL import Image
from support import HERE, SAMPLES, cat, exiftool, files_in, write

from facereduce import run
from facereduce.jobs.duplicates.command import dedup_images
from facereduce.jobs.duplicates.skip import WithoutCopies
from facereduce.jobs.export.name_removal import remove_names
from facereduce.jobs.export.sidecar import SidecarEditor
from facereduce.jobs.export.xmp import ExportXmp
from facereduce.jobs.faces import Faces
from facereduce.models.images.decode import Photo
from facereduce.models.images.regions import Area
from facereduce.models.images.xmp import NAMESPACES, Xmp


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


def added(held, faces, photo=SAMPLES / "grace-hopper.jpg"):
    (sidecar := SidecarEditor(held)).add_faces(faces, opened := Photo(Path(photo).read_bytes()), opened.size)
    return bytes(sidecar.xmp)


def every_tag(path):
    """Each value of each XMP tag, by its group."""
    tags = json.loads(exiftool("-json", "-n", "-a", "-G1", "-XMP:all", "--XMP-HDRGainMap:all", path))[0]
    del tags["SourceFile"]
    return {(tag, str(each)) for tag, value in tags.items() for each in (value if isinstance(value, list) else [value])}


def test_real_sidecars_and_photos_lose_no_tag_and_a_name_can_be_taken_back(shared, tmp_path):
    corner, sidecar = [("Zoë <1>", Area(0.03, 0.97, 0.05, 0.05))], tmp_path / "a.xmp"
    for path in sorted((shared / "data/tagged").glob("*.[jhx]*")):
        is_sidecar, before = path.suffix == ".xmp", every_tag(path)
        photo = SAMPLES / "grace-hopper.jpg" if is_sidecar else path
        once = added(path.read_bytes() if is_sidecar else b"", corner, photo)
        after = every_tag(write(sidecar, once))
        assert before <= after and ("XMP-mwg-rs:RegionName", "Zoë <1>") in after, path.name
        assert added(once, corner, photo) == once
        (back := SidecarEditor(once)).take_back()
        assert "Zoë".encode() not in bytes(back.xmp) and before <= every_tag(write(sidecar, bytes(back.xmp)))
        assert not is_sidecar or not {tag for tag, _ in every_tag(sidecar) - before if "Dimensions" not in tag}


@pytest.mark.parametrize(
    ("name", "box"),
    [
        ("windows-gallery.jpg", [516, 282, 762, 528]),
        *((f"curies-turned-{each}.jpg", [262, 146, 357, 285]) for each in "368"),
        ("mirrored-5.jpg", [467, 1089, 590, 1222]),
    ],
)
def test_a_face_that_its_owner_named_keeps_that_name(shared, name, box):
    size = Photo((path := shared / "data/tagged" / name).read_bytes()).decode()[0].size
    assert b"Wrong" not in added(b"", [("Wrong", Area.of_box(box, size))], path)


@pytest.mark.parametrize(
    "region",
    [
        "-RegionInfo={RegionList=[{Type=Face,Area={X=0.5,Y=0.5,W=0.2,H=0.2}}]}",
        "-RegionInfoMP={Regions=[{Rectangle=0.4|, 0.4|, 0.2|, 0.2}]}",
    ],
)
def test_an_unnamed_region_gets_the_name_and_gives_it_back(tmp_path, region):
    exiftool("-o", path := tmp_path / "a.xmp", region)
    before = every_tag(path)
    tags = every_tag(write(path, added(path.read_bytes(), [("Ann", Area(0.52, 0.5, 0.2, 0.3))])))
    assert [tag for tag, value in tags if value == "Ann" and "Region" in tag] in (
        ["XMP-mwg-rs:RegionName"],
        ["XMP-MP:RegionPersonDisplayName"],
    )
    assert len([tag for tag, _ in tags if tag.endswith(("AreaX", "Rectangle"))]) == 1
    assert (("XMP-mwg-rs:RegionAppliedToDimensionsW", "512") in tags) == ("MP" not in region)
    assert {
        each for each in every_tag(write(path, added(path.read_bytes(), []))) if "Dimensions" not in each[0]
    } == before


def test_a_region_of_ours_that_its_owner_renamed_is_theirs():
    face = Area(0.5, 0.5, 0.2, 0.2)
    renamed = added(b"", [("Ann", face)]).replace(b"Name>Ann<", b"Name>Her Twin<")
    assert b"Ann" not in (again := added(added(renamed, [("Ann", face)]), [("Ann", face)])) and b"Her Twin" in again
    resized = added(b"", [("Ann", face)]).replace(b"w>0.200000", b"w>0.300000")
    assert b"0.300000" in added(added(resized, [("Ann", face)]), [("Ann", face)])


def test_a_sidecar_elsewhere_starts_from_the_photos_own_and_is_never_another_photos(event):
    exiftool("-o", "rated.xmp", "-Rating=4")
    members = {"z.jpg": Path("photos/an0.jpg").read_bytes(), "z.jpg.xmp": Path("rated.xmp").read_bytes()}
    write("photos/z.zip", zip_of(members))
    shutil.copy("rated.xmp", "photos/an1.xmp")
    write("other/an2.jpg", Path("photos/fo0.jpg").read_bytes())
    run(Faces("gallery", keep_embeddings=True), "photos", "faces", **HERE)
    (error,) = run(ExportXmp("faces"), "faces", "other", **HERE).errors()
    assert "another photo" in error["reason"] and not Path("other/an2.jpg.xmp").exists()
    assert [tags_of(f"other/{name}.jpg.xmp")["Rating"] for name in ("z", "an1")] == [4, 4]


def test_names_that_their_owner_has_swapped_stay_swapped():
    faces = [("Ann", Area(0.2, 0.5, 0.2, 0.2)), ("Bob", Area(0.8, 0.5, 0.2, 0.2))]
    swapped = re.sub(
        b"Name>(Ann|Bob)<", lambda m: b"Name>%b<" % {b"Ann": b"Bob", b"Bob": b"Ann"}[m[1]], added(b"", faces)
    )
    assert re.findall(rb"Name>(\w+)<", added(swapped, faces)) == [b"Bob", b"Ann"]


def test_a_name_is_taken_back_from_a_microsoft_region_of_a_turned_photo(shared, tmp_path):
    exiftool("-o", path := tmp_path / "a.xmp", "-RegionInfoMP={Regions=[{Rectangle=0.7|, 0.7|, 0.2|, 0.1}]}")
    named = added(path.read_bytes(), [("Ann", Area(0.8, 0.75, 0.2, 0.1))], shared / "data/tagged/curies-turned-6.jpg")
    (back := SidecarEditor(named)).take_back()
    assert b"DisplayName>Ann" in named and b"Ann" not in bytes(back.xmp)


def test_the_attribute_form_keeps_its_line_breaks_and_lone_values():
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
    faces = [("Overruled", Area(0.5, 0.5, 0.2, 0.2)), ("Added", Area(0.1, 0.1, 0.1, 0.1))]
    once = added(held.encode("utf-16"), faces)
    assert added(once, faces) == once and b"Overruled" not in once
    assert all(text in once for text in (b"one&#10;two", b">lone<", b'"Theirs"', b">Added<"))


def test_a_new_list_of_tags_has_the_other_keywords_too(tmp_path):
    shutil.copy(SAMPLES / "grace-hopper.jpg", photo := tmp_path / "a.jpg")
    exiftool("-IPTC:Keywords=Navy", "-Subject=Rome", "-HierarchicalSubject=Places|Rome", photo)
    tags = tags_of(write(tmp_path / "a.xmp", added(b"", [("Ann", Area(0.5, 0.5, 0.2, 0.2))], photo)))
    assert (tags["Subject"], tags["TagsList"]) == (["Rome", "Navy", "Ann"], ["Navy", "Places/Rome", "People/Ann"])


def test_a_name_goes_from_every_kind_of_list_and_region(tmp_path):
    lists = "Subject", "PersonInImage", "XMP:LastKeywordXMP", "TagsList", "HierarchicalSubject", "XMP:CatalogSets"
    named = [
        f"-{tag}={'Family/' * ('Tags' in tag or 'Last' in tag)}{name}" for tag in lists for name in ("ann lee", "Bo")
    ]
    named += ["-RegionInfoMP={Regions=[{PersonDisplayName=Ann Lee}]}", "-HierarchicalSubject=Family|Ann_Lee"]
    named += ["-RegionInfo={RegionList=[{Name=Ann Lee},{Name=Bo}]}", "-PersonInImageWDetails={PersonName=Ann Lee}"]
    exiftool("-o", path := tmp_path / "a.xmp", *named, '-XMP:Categories=<Category Assigned="1">Ann Lee</Category>')
    before = every_tag(path)
    remove_names(packet := Xmp(path.read_bytes()), lambda name: name.lower().replace("_", " ") == "ann lee")
    after = {each for each in every_tag(write(path, bytes(packet))) if each[1]}
    assert after == {(tag, value) for tag, value in before if "ann" not in value.lower()} and len(after) >= 8


def test_which_sidecar_is_written(event):
    write(Path("photos/an0.xmp"), bytes(Xmp())).chmod(0o640)
    write("photos/an1.dng", dng(Image.new("RGB", (64, 64))))
    write("photos/an1.xmp", "the RAW's")
    write("photos/z.zip", zip_of({"an2.jpg": Path("photos/fo0.jpg").read_bytes()}))
    run(Faces("gallery", keep_embeddings=True), "photos", "faces", **HERE)
    run(ExportXmp("faces"), "faces", "photos", **HERE)
    hers = sorted(path.name for path in Path("photos").rglob("*.xmp") if b"Ann Lee" in path.read_bytes())
    assert hers == ["an0.xmp", *(f"an{number}.jpg.xmp" for number in range(1, 5))]
    assert Path("photos/an0.xmp").stat().st_mode & 0o777 == 0o640
    run(ExportXmp("faces", short_names=True), "faces", "elsewhere", **HERE)
    assert {"bo0.xmp", "an1.jpg.xmp"} <= files_in("elsewhere").keys()


def test_a_name_is_taken_back_from_the_sidecar_of_a_skipped_copy(event):
    for copy, original in ("x.jpg", "an0.jpg"), ("y.jpg", "an1.jpg"):
        shutil.copy(f"photos/{original}", f"photos/{copy}")
    dedup_images("photos", "copies", **HERE)
    run(Faces("gallery", keep_embeddings=True), "photos", "faces", **HERE)
    run(ExportXmp("faces"), "faces", "photos", **HERE)
    write("gallery/corrections.csv", "image_id,x,y,name\nan0.jpg,125,125,\n")
    run(Faces("gallery", keep_embeddings=True, photos=WithoutCopies("copies")), "photos", "faces", **HERE)
    run(ExportXmp("faces"), "faces", "photos", **HERE)
    assert [b"Ann Lee" in Path(f"photos/{name}.jpg.xmp").read_bytes() for name in ("an0", "x", "y")] == [0, 0, 1]
