import io

import imagecodecs
import numpy as np
import pillow_heif
import pytest
from photo_files import dng
from PIL import Image, ImageOps
from support import SAMPLES, cat, facereduce, write

from facereduce.models.core.errors import BadPhoto, ModelError
from facereduce.models.core.min_face import MinFace
from facereduce.models.images.decode import Photo
from facereduce.models.pipeline.pipeline import Search, load_pipeline


def encoded(image, format, **options):
    image.save(stream := io.BytesIO(), format, **options)
    return stream.getvalue()


def oriented(orientation):
    (exif := Image.Exif())[0x0112] = orientation
    return exif


@pytest.mark.parametrize("format", ["JPEG", "PNG", "TIFF", "WEBP", "AVIF"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_every_orientation_comes_upright(format, orientation):
    stored = Image.open(SAMPLES / "grace-hopper.jpg").resize((64, 96))
    expected = ImageOps.exif_transpose(Image.open(io.BytesIO(encoded(stored, "PNG", exif=oriented(orientation)))))
    photo = Photo(encoded(stored, format, exif=oriented(orientation)))
    image, _ = photo.decode()
    assert image.size == photo.size == expected.size and np.abs(np.asarray(image, float) - expected).mean() < 8


@pytest.mark.parametrize(("scale", "kind"), [(257, np.uint16), (16, np.uint16), (1 / 255, np.float32)])
def test_deep_greys_are_scaled_and_not_clipped(scale, kind):
    ramp = np.tile(np.arange(256), (4, 1))
    image, _ = Photo(encoded(Image.fromarray((ramp * scale).astype(kind)), "TIFF")).decode()
    assert np.abs(np.asarray(image)[..., 0] - ramp).max() <= 1


def test_broken_exif_does_not_spoil_a_photo():
    assert Photo(encoded(Image.new("RGB", (9, 5)), "JPEG", exif=b"Exif\0\0MM\0*\xff\xff\xff\xff")).decode()[0].size == (
        9,
        5,
    )


def test_the_pixel_limit_admits_200_megapixels():
    assert Photo(encoded(Image.new("1", (16320, 12240)), "PNG")).pixels == 199_756_800
    with pytest.raises(BadPhoto, match="limit"):
        Photo(encoded(Image.new("1", (17000, 17000)), "PNG"))


def test_reduced_decoding_reports_pixels_of_the_full_upright_photo(models):
    large = Image.open(SAMPLES / "eileen-collins.jpg").crop((0, 0, 512, 384)).resize((2047, 1535))
    files = [
        encoded(large, "BMP"),
        encoded(large.transpose(Image.Transpose.ROTATE_90), "JPEG", quality=95, exif=oriented(6)),
    ]
    assert Photo(files[1]).decode(8)[1] == 8
    faces = load_pipeline(models, "cpu")(files, Search(MinFace.parse("16%")))
    assert faces.sizes.tolist() == [[2047, 1535]] * 2 and faces.found.photo.tolist() == [0, 1]
    assert np.ptp(faces.found.landmarks, axis=0).max() < 25  # of a face 350 pixels wide
    assert faces.identities.embeddings[0] @ faces.identities.embeddings[1] > 0.9


@pytest.mark.parametrize("text", ["5", "0%", "nan", "big", "150%"])
def test_a_senseless_min_face_is_refused(text):
    with pytest.raises(ModelError, match="--min-face"):
        MinFace.parse(text)


HOPPER = Image.open(SAMPLES / "grace-hopper.jpg")


def distance(data, expected):
    image, _ = (photo := Photo(data)).decode()
    assert image.size == photo.size == expected.size
    return np.abs(np.asarray(image, float) - expected).mean()


@pytest.mark.parametrize(
    "options", [{}, {"progressive": True}, {"restart_marker_rows": 1}, {"subsampling": 0}], ids=str
)
@pytest.mark.parametrize("mode", ["RGB", "L", "CMYK"])
def test_a_jpeg_may_lack_its_last_bytes_but_not_its_second_half(mode, options):
    data = encoded(
        HOPPER.convert(mode), "JPEG", quality=90, exif=oriented(1).tobytes() + b"\xff\xda\xff\xd9", **options
    )
    for missing in 1, 2, 3, 3 if mode == "CMYK" else 100:  # whose last scans, of plain black, are shorter
        assert distance(data[:-missing], HOPPER.convert(mode).convert("RGB")) < 4
    cuts = [len(data) // 2, len(data) // 3, len(data) * 3 // 4, data.rindex(b"\xff\xda") + 5]
    for cut in cuts[:2] + cuts[3:] if options.get("progressive") else cuts:
        with pytest.raises(BadPhoto, match="damaged"):
            Photo(data[:cut]).decode()


@pytest.mark.parametrize(("orientation", "turn"), [(1, 0), (3, 180), (6, -90), (8, 90)])
def test_a_raw_is_developed_upright_and_is_not_its_thumbnail(orientation, turn):
    developed, _ = Photo(dng(HOPPER)).decode()
    assert np.corrcoef(np.ravel(developed.convert("L")), np.ravel(HOPPER.convert("L")))[0, 1] > 0.95
    assert distance(dng(HOPPER, orientation), developed.rotate(turn, expand=True)) < 1


def test_a_raw_that_libraw_cannot_read_is_an_error_and_a_scan_is_no_raw():
    with pytest.raises(BadPhoto, match="RAW|damaged"):
        Photo(dng(HOPPER)[:5000]).decode()
    with pytest.raises(BadPhoto, match="RAW"):
        Photo(encoded(HOPPER, "TIFF", tiffinfo={254: 1}))
    for make in "Epson", "Canon", "NIKON CORPORATION", "Kodak":
        assert distance(encoded(HOPPER, "TIFF", tiffinfo={271: make}), HOPPER) == 0


def test_a_real_cameras_raw(shared):
    assert Photo((shared / "faults/photos/raw/DC50.KDC").read_bytes()).decode()[0].size == (768, 512)


@pytest.mark.parametrize("size", [(64, 48), (300, 200), (513, 77), (16, 9000)])
@pytest.mark.parametrize("in_container", [False, True])
def test_jpeg_xl(size, in_container):
    image = HOPPER.resize(size)
    data = bytes(imagecodecs.jpegxl_encode(np.asarray(image), lossless=True, effort=1, usecontainer=in_container))
    assert Photo(data).size == size and distance(data, image) == 0
    with pytest.raises(BadPhoto, match="damaged"):
        Photo(data[: len(data) // 2]).decode()


def test_jpeg_xl_in_other_depths_turned_and_past_the_limit():
    pixels = np.asarray(HOPPER)
    for deep in pixels.astype(np.uint16) * 257, pixels.astype(np.float32) / 255:
        assert distance(bytes(imagecodecs.jpegxl_encode(deep, lossless=True, effort=1)), HOPPER) < 1
    turned = imagecodecs.jpegxl_encode_jpeg(encoded(HOPPER.rotate(90, expand=True), "JPEG", exif=oriented(6)))
    assert distance(bytes(turned), HOPPER) < 5
    side_of_60_000 = (2 | 59_999 << 2) << 1 | 1 << 21  # 18 bits of height, and a ratio of 1 to 1
    with pytest.raises(BadPhoto, match="limit"):
        Photo(b"\xff\x0a" + side_of_60_000.to_bytes(8, "little"))


def test_heic():
    pillow_heif.from_pillow(HOPPER).save(stream := io.BytesIO(), quality=80)
    assert distance(stream.getvalue(), HOPPER) < 4


def test_a_job_on_jpegs_needs_no_other_decoder(tmp_path):
    for name in "pillow_heif", "rawpy", "imagecodecs":
        write(tmp_path / f"{name}.py", f"raise ImportError('{name} is broken')")
    facereduce("faces", SAMPLES, "-o", tmp_path / "out", "--local", env={"PYTHONPATH": str(tmp_path)})
    assert [len(row["faces"]) for row in cat(tmp_path / "out")] == [1, 1]
