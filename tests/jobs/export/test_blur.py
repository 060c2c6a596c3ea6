"""`blur` fails closed."""

import io
import os
import shutil
from pathlib import Path

import imagecodecs
import numpy as np
import pillow_heif
import pytest
from blur import covered_faces
from photo_files import dng
from PIL import Image
from support import HERE, ROOT, SAMPLES, cat, exiftool, files_in, write

from facereduce import FaceFinder, FacereduceError, Result, run
from facereduce.jobs.export.blur import Blur
from facereduce.jobs.faces import Faces
from facereduce.models.images.blur import redacted
from facereduce.models.images.decode import Photo
from facereduce.models.images.orientation import with_orientation
from facereduce.toolkit import Location


@pytest.mark.parametrize(("state", "least"), [("as they are", 0.95), ("turned by 40°", 0.9), ("dark", 0.9)])
def test_blur_covers_the_true_faces_of_crowds(shared, models, tmp_path, state, least):
    covered = covered_faces(state, tmp_path, every=4, **HERE)
    assert len(covered) > 100 and np.mean(covered) >= least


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


def saved(image, kind, **options):
    image.save(stream := io.BytesIO(), kind, **options)
    return stream.getvalue()


def heic(pixels, mode, **options):
    pillow_heif.from_bytes(mode, pixels.shape[1::-1], pixels.tobytes()).save(stream := io.BytesIO(), **options)
    return stream.getvalue()


def pixels_of(data):
    if data[4:8] == b"ftyp" and b"avif" not in data[:32]:
        return np.array(pillow_heif.open_heif(data, convert_hdr_to_8bit=False))
    return imagecodecs.imread(data)


NOISE = np.random.default_rng(0).integers(0, 65536, (64, 96, 4), np.uint16)
RGBA = Image.fromarray((NOISE >> 8).astype(np.uint8))
LOSSLESS = {
    **{f"PNG {mode}": saved(RGBA.convert("RGB").convert(mode), "PNG") for mode in ("1", "L", "P", "RGB")},
    **{
        f"{kind} with alpha": saved(RGBA, kind, lossless=True, exact=True)
        for kind in ("PNG", "WEBP", "TIFF", "JPEG2000")
    },
    **{kind: saved(RGBA.convert("RGB"), kind) for kind in ("BMP", "GIF")},
    "CMYK TIFF": saved(RGBA.convert("CMYK"), "TIFF"),
    "grey TIFF 16": saved(Image.fromarray(NOISE[..., 0].copy()), "TIFF"),
    "PNG 16": imagecodecs.png_encode(NOISE),
    "TIFF 16": imagecodecs.tiff_encode(NOISE[..., :3].copy(), photometric="rgb"),
    "JXL 16": imagecodecs.jpegxl_encode(NOISE, lossless=True),
    "AVIF": imagecodecs.avif_encode(np.asarray(RGBA), 100),
    "HEIC": heic(np.asarray(RGBA.convert("RGB")), "RGB", quality=-1, chroma=444, matrix_coefficients=0),
}
LOSSY = {kind: saved(RGBA.convert("RGB"), kind, quality=70) for kind in ("JPEG", "WEBP", "AVIF")}
LOSSY |= {"progressive": saved(RGBA.convert("CMYK"), "JPEG", progressive=True, comment="SECRET") + b"SECRET"}
LOSSY |= {"HEIC": heic(np.asarray(RGBA), "RGBA"), "HEIC 10": heic(NOISE[..., :3].copy(), "RGB;16")}
NO_BOX = np.empty((0, 4))


@pytest.mark.parametrize("kind", LOSSLESS)
def test_a_lossless_file_changes_only_around_the_face(kind):
    before = pixels_of(data := bytes(LOSSLESS[kind]))
    after = pixels_of(redacted("a", data, np.array([[10.0, 10, 30, 30]]), NO_BOX)[1])
    assert after.dtype == before.dtype and np.array_equal(after[:, 40:], before[:, 40:])
    assert after[10:30, 10:30].std(axis=(0, 1)).max() < 0.2 * before[10:30, 10:30].std(axis=(0, 1)).max()


@pytest.mark.parametrize("kind", LOSSY)
def test_a_photo_with_no_face_keeps_its_pixels(kind):
    copy = redacted("a", LOSSY[kind], NO_BOX, NO_BOX)[1]
    read = pixels_of if "HEIC" in kind else lambda data: np.asarray(Image.open(io.BytesIO(data)))
    assert np.array_equal(read(copy), read(LOSSY[kind])) and b"SECRET" not in copy


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "TIFF", "WEBP", "AVIF", "HEIF"])
@pytest.mark.parametrize(("own", "by_sidecar"), [(6, None), (5, None), (1, 8), (6, 3), (8, 1)])
def test_the_blur_lies_where_the_upright_picture_has_the_face(kind, own, by_sidecar):
    pillow_heif.register_heif_opener()
    (exif := Image.Exif())[0x0112] = own
    data = saved(Image.open(SAMPLES / "grace-hopper.jpg").resize((96, 128)), kind, exif=exif.tobytes(), quality=95)
    content = with_orientation(data, by_sidecar) if by_sidecar else data
    expected = np.asarray(Photo(content).decode()[0], int)
    for boxes in NO_BOX, np.array([[0.0, 0, 40, 40]]):
        changes = np.abs(np.asarray(Photo(redacted("a", content, boxes, NO_BOX)[1]).decode()[0]) - expected)
        assert changes[56:].mean() < 4 and (changes[:40, :40].mean() > 6) == bool(len(boxes))


def test_a_face_under_transparency_is_blurred_and_several_frames_get_no_copy(models, tmp_path):
    hopper = Image.open(SAMPLES / "grace-hopper.jpg")
    for kind in "gif", "tiff", "webp", "png":
        write(
            tmp_path / f"in/a.{kind}", saved(Image.new("RGB", hopper.size), kind, save_all=True, append_images=[hopper])
        )
    write(tmp_path / "in/a.jxl", bytes(imagecodecs.jpegxl_encode(np.stack([np.asarray(hopper)] * 2), distance=2)))
    hopper.putalpha(0)
    hopper.save(tmp_path / "in/hidden.png")
    errors = list(run(Blur(), tmp_path / "in", tmp_path / "out", **HERE).errors())
    assert len(errors) == 5 and all("several pages or frames" in each["reason"] for each in errors)
    assert os.listdir(tmp_path / "out") == ["hidden.png"]
    assert not FaceFinder(detector="yunet")(Image.open(tmp_path / "out/hidden.png").convert("RGB"))


@pytest.fixture
def few(event):
    for path in Path("photos").iterdir():
        if path.stem not in ("an0", "an1", "bo0", "fo0"):
            path.unlink()


def clear_in(result):
    return {row["image_id"] for row in result.rows() if row["clear"]}


def test_corrections_alone_are_a_gallery_and_one_that_cannot_be_placed_stops_it(few):
    write("list/corrections.csv", lines := "image_id,x,y,name\nfo0.jpg,125,125,Someone\n")
    assert clear_in(run(Blur(except_gallery="list"), "photos", "a", **HERE)) == {"fo0.jpg"}
    assert clear_in(run(Blur(only_gallery="list"), "photos", "b", **HERE)) == {"an0.jpg", "an1.jpg", "bo0.jpg"}
    for line, cause in (
        ("nowhere.jpg,1,1,", "no face is at 1, 1 in nowhere"),
        ("an0.jpg,249,249,X", "no face is at 249"),
    ):
        write("list/corrections.csv", lines + line)
        with pytest.raises(FacereduceError, match=cause):
            run(Blur(only_gallery="list"), "photos", "c", **HERE)
        assert not files_in("c")
    write("list/corrections.csv", lines)
    assert clear_in(run(Blur(only_gallery="list"), "photos/an0.jpg", "outside", **HERE)) == {"an0.jpg"}
    Image.open("photos/fo0.jpg").save("photos/saved again.jpg")
    Path("photos/fo0.jpg").unlink()
    with pytest.raises(FacereduceError, match="the picture that was fo0.jpg is not in the input"):
        run(Blur(only_gallery="list"), "photos", "b", **HERE)
    shutil.copy("photos/bo0.jpg", "photos/fo0.jpg")
    with pytest.raises(FacereduceError, match="the picture that was fo0.jpg is not in the input"):
        run(Blur(except_gallery="list"), "photos", "d", **HERE)


def test_a_corrected_photo_that_was_renamed_and_then_turned_stops_it(few):
    write("gallery/corrections.csv", "image_id,x,y,name\nan0.jpg,125,125,\n")
    run(Blur(except_gallery="gallery"), "photos", "public", **HERE)
    Path("photos/an0.jpg").rename("photos/new.jpg")
    assert "new.jpg" not in clear_in(run(Blur(except_gallery="gallery"), "photos", "public", **HERE))
    exiftool("-overwrite_original", "-n", "-Orientation=6", "photos/new.jpg")
    with pytest.raises(FacereduceError, match="the picture that was an0.jpg"):
        run(Blur(except_gallery="gallery"), "photos", "public", **HERE)


def test_a_correction_keeps_nobody_clear_who_has_withdrawn(few):
    write("gallery/corrections.csv", "image_id,x,y,name\nfo0.jpg,125,125,ann lee\n")
    assert "fo0.jpg" in clear_in(run(Blur(except_gallery="gallery"), "photos", "public", **HERE))
    for person in Path("gallery").glob("*/"):
        shutil.rmtree(person)
    assert not clear_in(run(Blur(except_gallery="gallery"), "photos", "public", overwrite=True, **HERE))


def test_retouched_and_absent_copies_stay_until_they_show_someone_who_withdrew(few):
    def blur():
        return run(Blur(except_gallery="gallery"), "photos", "public", overwrite=True, **HERE)

    Path("photos/disk").mkdir()
    Path("photos/an1.jpg").rename("photos/disk/an1.jpg")
    blur()
    for name in "an0", "bo0", "fo0":
        write(f"public/{name}.jpg", f"retouched {name}")
    before = files_in("public")
    Path("photos/disk").rename("unmounted")
    Path("photos/bo0.jpg").rename("photos/renamed.jpg")
    shutil.rmtree("gallery/Zoë")
    assert len(blur().spared) == 5 and files_in("public") == before
    shutil.rmtree("gallery/Ann Lee")
    said = blur().spared
    assert sorted(files_in("public")) == ["bo0.jpg", "fo0.jpg"] and "an0.jpg is now" in said[0]
    assert files_in("_public.work/moved-out") == {name: before[name] for name in ("an0.jpg", "disk/an1.jpg")}
    Path("unmounted").rename("photos/disk")
    assert "Put it back" in blur().spared[0] and sorted(files_in("public")) == ["bo0.jpg", "disk/an1.jpg", "fo0.jpg"]
    write("public/an0.jpg", "retouched again")
    blur()
    assert Path("public/an0.jpg").read_text() == "retouched again"


def test_the_records_of_the_second_release_leave_the_public_folder(models, portraits, tmp_path):
    shutil.copytree(ROOT / "tests/format-2/blurred", public := tmp_path / "public")
    assert len(cat(public)) == 2 and not run(Blur(), portraits, public, overwrite=True, **HERE).spared
    assert sorted(os.listdir(public)) == sorted(os.listdir(portraits)) and len(cat(public)) == 2
