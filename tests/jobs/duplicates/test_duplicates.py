"""`dedup-images`, and skipping the copies that it finds."""

import shutil

import numpy as np
import pillow_heif
import pytest
from photo_files import JPEG, Sizes, dng, zip_of
from PIL import Image, ImageDraw, ImageEnhance, ImageFont, ImageOps
from support import HERE, SAMPLES, cat, exiftool, facereduce, write

from facereduce import Result, run
from facereduce.jobs.duplicates.command import dedup_images
from facereduce.jobs.duplicates.skip import WithoutCopies
from facereduce.jobs.export.pack import Pack
from facereduce.models.images import detail_match
from facereduce.models.images.decode import Photo


def groups_of(result):
    groups = {}
    for row in sorted(result.rows(), key=lambda row: (not row["keep"], row["image_id"])):
        groups.setdefault(row["group"], []).append(row["image_id"])
    return sorted(group for group in groups.values() if len(group) > 1)


@pytest.fixture
def album(portraits):
    hopper, random = Image.open(portraits / "grace-hopper.jpg"), np.random.default_rng(0)
    shutil.copy(portraits / "eileen-collins.jpg", portraits / "same-bytes.jpg")
    hopper.resize((256, 300)).save(portraits / "half.png")
    hopper.save(portraits / "q50.jpg", quality=50)
    (exif := Image.Exif())[0x0112] = 6
    hopper.transpose(Image.Transpose.ROTATE_90).save(portraits / "turned.jpg", exif=exif)
    hopper.save(portraits / "retagged.jpg", exif=exif)
    hopper.convert("L").save(portraits / "grey.jpg")
    ImageDraw.Draw(hopper).ellipse((20, 20, 90, 90), "yellow")
    hopper.save(portraits / "other-moment.jpg")
    for number in range(2):
        Image.fromarray(random.integers(0, 12, (300, 300), np.uint8)).save(portraits / f"dark-{number}.jpg")
        Image.new("L", (300, 300), 200 + number).save(portraits / f"flat-{number}.png")
        write(portraits / f"broken-{number}.jpg", str(number))
    return portraits


def test_identical_bytes(album, tmp_path):
    assert groups_of(dedup_images(album, tmp_path / "out", **HERE)) == [["eileen-collins.jpg", "same-bytes.jpg"]]


def test_near_copies_keep_the_best_and_can_be_skipped(album, tmp_path):
    before = sorted(album.iterdir())
    result = dedup_images(album, tmp_path / "out.jsonl", near=True, **HERE)
    copies = ["half.png", "q50.jpg", "retagged.jpg", "turned.jpg"]
    assert groups_of(result) == [["eileen-collins.jpg", "same-bytes.jpg"], ["grace-hopper.jpg", *copies]]
    assert len(result.table()) == len(before) and sorted(album.iterdir()) == before
    shards = run(Pack(), album, tmp_path / "shards", **HERE)
    kept = run(Pack(photos=WithoutCopies(tmp_path / "out.jsonl")), shards, tmp_path / "kept", **HERE)
    assert {path.name for path in before} - {key for key, _ in kept} == {"same-bytes.jpg", *copies}


def test_copies_of_real_photos_are_found_and_nothing_else(shared, tmp_path):
    (photos := tmp_path / "photos").mkdir()
    for number, path in enumerate(sorted((shared / "data/lfw/photos").rglob("*.jpg"))[:200]):
        shutil.copy(path, photos / f"{number}-a.jpg")
        Image.open(path).resize((125, 125)).save(photos / f"{number}-half.jpg")
        Image.open(path).save(photos / f"{number}-q50.jpg", quality=50)
    groups = groups_of(dedup_images(photos, tmp_path / "out", near=True, **HERE))
    assert all(len({name.split("-")[0] for name in group}) == 1 for group in groups)
    assert sum(len(group) - 1 for group in groups) >= 0.98 * 400


def screenshot(text, size=(1280, 800), letters=13):
    image, font = Image.new("RGB", size, "white"), ImageFont.load_default(letters)
    draw = ImageDraw.Draw(image)
    draw.rectangle((0, 0, size[0], 100), "navy")
    draw.rectangle((900, 600, 1200, 700), "navy")
    for line in range(8):
        draw.text((40, 140 + 40 * line), f"Item {line} of this order, as described", "black", font)
    draw.text((40, 500), text, "black", font)
    return image


def test_screenshots_that_differ_in_a_digit_stay_apart_and_each_keeps_its_own_copies(tmp_path):
    (photos := tmp_path / "photos").mkdir()
    for number in range(40):
        (image := screenshot(f"Total 2{number:02d}.79", letters=20)).save(photos / f"{number}-a.png")
        if number % 8 == 0:
            image.resize((640, 400)).save(photos / f"{number}-half.jpg")
    for text in "223.16", "228.16":
        screenshot(text, letters=11).save(photos / f"{text}.png")
    expected = sorted([f"{number}-a.png", f"{number}-half.jpg"] for number in range(0, 40, 8))
    assert groups_of(dedup_images(photos, tmp_path / "out", near=True, **HERE)) == expected


def test_frames_with_another_small_face_stay_apart_even_if_a_tiny_copy_matches_both(portraits, tmp_path):
    hopper, collins = (Image.open(portraits / name) for name in ("grace-hopper.jpg", "eileen-collins.jpg"))
    (photos := tmp_path / "photos").mkdir()
    for name, face in ("a", hopper.crop((170, 110, 360, 340))), ("b", collins.crop((170, 60, 280, 190))):
        (frame := collins.resize((2000, 2000))).paste(face.resize((16, 20)), (1500, 300))
        frame.save(photos / f"{name}.jpg", quality=90)
    frame.resize((40, 40), Image.Resampling.LANCZOS).save(photos / "tiny.png")
    kept = {row["image_id"]: row["keep"] for row in dedup_images(photos, tmp_path / "out", near=True, **HERE).rows()}
    assert kept == {"a.jpg": True, "b.jpg": True, "tiny.png": False}


BINS = ["$RECYCLE.BIN/S-1-5", "RECYCLER", ".Trashes/501", ".Trash-1000/files", "share/Trash/files", "#recycle"]
BINS += ["@Recycle", ".@Recycle", ".recycle/ann", "Network Trash Folder", "trashbox", "Recycle Bin"]


@pytest.mark.parametrize("bin", BINS)
def test_what_lies_in_a_bin_is_never_the_one_to_keep(portraits, tmp_path, bin):
    thrown = write(tmp_path / "a" / bin / "a.jpg", (portraits / "grace-hopper.jpg").read_bytes())
    (tmp_path / "z").mkdir()
    Image.open(thrown).resize((256, 300)).save(tmp_path / "z/small.jpg")
    rows = dedup_images([thrown.parent, tmp_path / "z"], tmp_path / "out", near=True, **HERE).rows()
    assert [(row["keep"], row["reason"]) for row in rows] == [
        (False, "it is the same picture as small.jpg, which is not in a bin"),
        (True, "it is the best of 2: beside a.jpg, it is not in a bin"),
    ]


def test_a_real_file_is_kept_before_a_link_and_an_original_before_its_export(portraits, tmp_path):
    hopper, collins = (Image.open(portraits / name) for name in ("grace-hopper.jpg", "eileen-collins.jpg"))
    photos = write(tmp_path / "photos/z.dng", dng(hopper)).parent
    Photo((photos / "z.dng").read_bytes()).decode()[0].save(photos / "a.png")
    pillow_heif.from_pillow(collins).save(photos / "z.heic", quality=70)
    Photo((photos / "z.heic").read_bytes()).decode()[0].save(photos / "a.jpg", quality=100)
    (photos / "a.gif").symlink_to(write(tmp_path / "elsewhere.gif", "GIF89a"))
    write(photos / "z.gif", "GIF89a")
    assert groups_of(dedup_images(photos, tmp_path / "near", near=True, **HERE)) == [
        ["z.dng", "a.png"],
        ["z.heic", "a.jpg"],
    ]
    assert groups_of(dedup_images(photos, tmp_path / "exact", **HERE)) == [["z.gif", "a.gif"]]


def test_a_rerun_compares_only_what_is_new_and_leaves_no_photo_behind(album, tmp_path, monkeypatch):
    dedup_images(album, tmp_path / "out", near=True, **HERE)
    compared, real = [], detail_match.are_one_picture
    monkeypatch.setattr(detail_match, "are_one_picture", lambda *pair: compared.append(1) or real(*pair))
    Image.open(album / "eileen-collins.jpg").save(album / "new.jpg", quality=50)
    result = dedup_images(album.rename(tmp_path / "moved"), tmp_path / "out", near=True, **HERE)
    assert len(compared) == 1 and ["eileen-collins.jpg", "new.jpg", "same-bytes.jpg"] in groups_of(result)
    assert not (tmp_path / "out/_facereduce/compared").exists()


def skipping(tmp_path, inputs, output="out"):
    job = Sizes()
    job.input_format = WithoutCopies(tmp_path / "copies")
    result = run(job, [tmp_path / each for each in inputs], tmp_path / output, **HERE)
    assert result.counters["records_in"] == result.counters["records_out"] + result.counters["copies_skipped"]
    return sorted(row["id"] for row in result.rows()), job.seen


def test_a_photo_is_skipped_only_if_it_is_that_very_file_and_its_twin_is_there(tmp_path):
    for name in "A/a.jpg", "A/b.jpg", "A/c.jpg", "B/b.jpg":
        write(tmp_path / name, JPEG + b"1")
    dedup_images(tmp_path / "A", tmp_path / "copies", **HERE)
    assert skipping(tmp_path, ["A", "B"], "with another")[0] == ["B/b.jpg", "a.jpg"]
    assert skipping(tmp_path, ["A/b.jpg"], "without the twin")[0] == ["b.jpg"]
    assert skipping(tmp_path, ["A"])[0] == ["a.jpg"]
    assert [(each["key"], each["reason"]) for each in Result(tmp_path / "out").skipped()] == [
        (name, "it is a copy of a.jpg") for name in ("b.jpg", "c.jpg")
    ]
    write(tmp_path / "A/c.jpg", JPEG + b"2")
    assert skipping(tmp_path, ["A"]) == (["a.jpg", "c.jpg"], [JPEG + b"2"])
    write(tmp_path / "A/a.jpg", JPEG + b"3")
    assert skipping(tmp_path, ["A"]) == (["a.jpg", "b.jpg", "c.jpg"], [JPEG + b"3"])


@pytest.mark.parametrize("zipped", [False, True])
def test_after_a_new_dedup_only_the_difference_is_done(tmp_path, zipped):
    photos = {f"{number}.jpg": JPEG + bytes([number]) for number in range(1, 5)}
    if zipped:
        write(tmp_path / "A/all.zip", zip_of(photos))
    for name, data in {} if zipped else photos.items():
        write(tmp_path / "A" / name, data)
    run(Sizes(), tmp_path / "A", tmp_path / "out", **HERE)
    write(tmp_path / "A/0.jpg", photos["1.jpg"])
    write(tmp_path / "A/9 copy.jpg", photos["2.jpg"])
    write(tmp_path / "A/new.jpg", JPEG)
    dedup_images(tmp_path / "A", tmp_path / "copies", **HERE)
    ids, seen = skipping(tmp_path, ["A"])
    assert len(ids) == 5 and "1.jpg" not in ids and seen == [JPEG]
    (tmp_path / "A/0.jpg").unlink()
    dedup_images(tmp_path / "A", tmp_path / "copies", **HERE)
    ids, seen = skipping(tmp_path, ["A"])
    assert "1.jpg" in ids and not seen


def test_the_first_releases_duplicates_still_serve_and_its_skipping_run_goes_on(first_release, portraits, tmp_path):
    shutil.copy(portraits / "grace-hopper.jpg", portraits / "z.jpg")
    skip = "--skip-copies", tmp_path / "copies", "--local"
    old = {"PYTHONPATH": str(first_release)}
    facereduce("dedup-images", portraits, "-o", tmp_path / "copies", "--local", env=old)
    for command in "faces", "pack":
        facereduce(command, portraits, "-o", tmp_path / command, *skip, env=old)
        said = facereduce(command, portraits, "-o", tmp_path / command, *skip).stderr
        assert "3 records in" in said and "1 skipped as copies" in said and len(cat(tmp_path / command)) == 2


def dropped(photos, near=True):
    rows = list(dedup_images(photos, photos.parent / f"out-{near}", near=near, **HERE).rows())
    assert sorted(row["group"] for row in rows if row["keep"]) == sorted({row["group"] for row in rows})
    return {row["image_id"]: row["reason"].rpartition(", which ")[2] for row in rows if not row["keep"]}


@pytest.fixture
def hopper(tmp_path):
    (tmp_path / "in").mkdir()
    return Image.open(SAMPLES / "grace-hopper.jpg")


def test_all_colours_and_frames_must_agree(hopper, tmp_path):
    photos, other = tmp_path / "in", ImageOps.mirror(hopper)
    hopper.save(photos / "a.png")
    for factor in 0.85, 1.15:
        ImageEnhance.Color(hopper).enhance(factor).save(photos / f"saturation {factor}.jpg")
    Image.fromarray((np.asarray(hopper) + np.array([5, 0, -5])).clip(0, 255).astype("u1")).save(photos / "warm.jpg")
    for name, second in ("one.tif", other), ("one again.webp", other), ("two.tif", ImageOps.flip(hopper)):
        hopper.save(photos / name, save_all=True, append_images=[second], quality=90 if "webp" in name else None)
    assert dropped(photos) == {"one again.webp": "has lossless pixels"}


@pytest.mark.parametrize("near", [False, True])
def test_a_file_with_a_sidecar_a_clip_or_a_raw_beside_it_stays(hopper, tmp_path, near):
    photos = tmp_path / "in"
    for folder in "bare", "clip", "pair", "pair again", "rated", "rated otherwise":
        write(photos / folder / "1.jpg", (SAMPLES / "grace-hopper.jpg").read_bytes())
    write(photos / "clip/1.MOV", "a clip")
    write(photos / "rated/1.xmp", "five stars")
    write(photos / "rated otherwise/1.jpg.xmp", "one star")
    for folder in "pair", "pair again":
        write(photos / folder / "1.dng", dng(hopper))
    assert dropped(photos, near).keys() == {"bare/1.jpg", "pair/1.jpg", "pair/1.dng"}


def test_the_date_and_the_upright_picture_are_never_lost(hopper, tmp_path):
    photos, collins = tmp_path / "in", Image.open(SAMPLES / "eileen-collins.jpg")
    (exif := Image.Exif()).get_ifd(0x8769)[0x9003] = "2015:06:01 10:00:00"
    hopper.save(photos / "dated.jpg", quality=80, exif=exif)
    hopper.save(photos / "heavier.jpg", quality=98)
    hopper.resize((768, 900), Image.Resampling.LANCZOS).save(photos / "larger.jpg", quality=90)
    collins.save(photos / "upright.jpg", quality=80)
    faceless = collins.crop((0, 300, 500, 500))
    for turns in 1, 2, 3:
        collins.rotate(90 * turns, expand=True).save(photos / f"{turns} turns.jpg", quality=95)
        faceless.rotate(90 * turns, expand=True).save(photos / f"faceless {turns}.png")
    expected = {f"{turns} turns.jpg": "is upright" for turns in (1, 2, 3)}
    assert dropped(photos) == expected | {"heavier.jpg": "has more pixels"}
    (photos / "larger.jpg").unlink()
    assert dropped(photos) == expected | {"heavier.jpg": "has the date"}


@pytest.mark.parametrize(
    "tag", ["-GPSLatitude=50", "-Caption-Abstract=Admiral", "-Artist=Navy", "-PersonInImage=Grace"]
)
def test_the_file_with_the_tags_is_kept(hopper, tmp_path, tag):
    hopper.save(tmp_path / "in/heavier.jpg", quality=98)
    hopper.save(tmp_path / "in/tagged.jpg", quality=85)
    exiftool("-overwrite_original", tag, tmp_path / "in/tagged.jpg")
    assert list(dropped(tmp_path / "in")) == ["heavier.jpg"]
