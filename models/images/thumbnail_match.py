"""Which photos may be copies of one picture, judged from thumbnails. `closeup` has the last word."""

from functools import cache

import numpy as np
from PIL import Image

from facereduce.models.images.decode import Photo

SIDE, COLOUR_SIDE = 24, 4
BANDS, BAND_BITS = 10, 26
SKETCH_SIDE, SKETCH_LENGTH = 96, 1024
LEAST_DETAIL = 2.5  # grey levels between neighbouring cells; a flat or dark picture has less


def thumbnail(data: bytes) -> tuple[bytes | None, tuple[int, int]]:
    """The thumbnail, unless the picture is too plain to be told from others, and the photo's size."""
    photo = Photo(data)
    image, _ = photo.decode(photo.shorter_side / 400)
    grey, *colours = image.resize((SIDE, SIDE), Image.Resampling.BILINEAR).convert("YCbCr").split()
    levels = np.asarray(grey, np.float32)
    if np.mean([np.diff(levels, axis=axis).std() for axis in (0, 1)]) < LEAST_DETAIL:
        return None, photo.size
    return grey.tobytes() + b"".join(plane.reduce(SIDE // COLOUR_SIDE).tobytes() for plane in colours), photo.size


def band_keys(thumbnails: np.ndarray) -> np.ndarray:
    """[N, BANDS] hashes, of which copies very likely share one and other photos very likely none."""
    grey = _planes(thumbnails)[0][:, 0]
    # The sum over four turns is the same however the photo lies. Differences keep its edges and drop its tone.
    turned = sum(np.rot90(grey, turns, axes=(1, 2)) for turns in range(4))
    bits = np.diff(turned, axis=1).reshape(len(grey), -1) @ _directions((SIDE - 1) * SIDE, BANDS * BAND_BITS) > 0
    return bits.reshape(len(grey), BANDS, BAND_BITS) @ (1 << np.arange(BAND_BITS)) + (np.arange(BANDS) << BAND_BITS)


def are_copies(first: np.ndarray, second: np.ndarray, first_sizes: np.ndarray, second_sizes: np.ndarray) -> np.ndarray:
    """For pairs of thumbnails [N, THUMBNAIL_BYTES] and their photos' sizes [N, 2]."""
    (grey, colour), others = _planes(first), _planes(second)
    contrast, alike = grey.std(axis=(1, 2, 3)), np.zeros(len(grey), bool)
    aspect, other_aspect = (np.log(sizes[:, 0] / sizes[:, 1]) for sizes in (first_sizes, second_sizes))
    rounding = 0.01 + 1.5 / np.minimum(first_sizes, second_sizes).min(axis=1)
    for turns in range(4):
        other_grey, other_colour = (np.rot90(planes, turns, axes=(2, 3)) for planes in others)
        errors = np.abs(grey - other_grey).reshape(len(grey), -1)
        # The worst cell counts too: two shots of one scene differ a lot in a few places.
        same_picture = (errors.mean(axis=1) <= 0.6 + 0.025 * contrast) & (errors.max(axis=1) <= 3 + 0.12 * contrast)
        same_colour = np.abs(colour - other_colour).max(axis=(1, 2, 3)) <= 6
        alike |= same_picture & same_colour & (np.abs(aspect - other_aspect * (-1) ** turns) <= rounding)
    return alike


def sketches(data: bytes) -> tuple[np.ndarray, int]:
    """[4 turns, SKETCH_LENGTH] numbers that keep the distances between finer thumbnails, and the photo's pixels."""
    photo = Photo(data)
    image, _ = photo.decode(photo.shorter_side / 400)
    grey = np.asarray(image.convert("F").resize((SKETCH_SIDE + 2,) * 2, Image.Resampling.BILINEAR))
    # Only detail counts. Saving as a JPEG shifts flat areas by a level, which would outweigh a changed digit.
    detail = 4 * grey[1:-1, 1:-1] - grey[:-2, 1:-1] - grey[2:, 1:-1] - grey[1:-1, :-2] - grey[1:-1, 2:]
    turned = np.stack([np.rot90(detail, turns).ravel() for turns in range(4)])
    signed = turned * _directions(1, SKETCH_SIDE**2)  # a count sketch: sums of cells with random signs
    return signed.reshape(4, -1, SKETCH_LENGTH).sum(axis=1), photo.pixels


def nearest(turned: np.ndarray, others: np.ndarray, count: int) -> list[tuple[int, int]]:
    """Of unturned sketches [N, SKETCH_LENGTH], the nearest to one photo's four: their places, and its turn for each."""
    distances = np.stack([np.square(others - sketch).sum(axis=1) for sketch in turned])  # [4, N]
    return [(place, int(distances[:, place].argmin())) for place in distances.min(axis=0).argsort()[:count].tolist()]


def _planes(thumbnails: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    levels = thumbnails.astype(np.float32)
    return levels[:, : SIDE**2].reshape(-1, 1, SIDE, SIDE), levels[:, SIDE**2 :].reshape(
        -1, 2, COLOUR_SIDE, COLOUR_SIDE
    )


@cache
def _directions(length: int, count: int) -> np.ndarray:
    # Whole numbers keep the sums exact, so that every machine gets the same bits.
    signs = np.random.RandomState(0).randint(0, 2, (length, count))
    return (2 * signs - 1).astype(np.float32)
