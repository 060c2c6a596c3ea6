import io

import numpy as np
import pytest
from PIL import Image, ImageOps
from support import SAMPLES

from facereduce.models.errors import BadPhoto, ModelError
from facereduce.models.min_face import MinFace
from facereduce.models.photo import Photo
from facereduce.models.pipeline import Search, load_pipeline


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
