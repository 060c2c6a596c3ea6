"""Where a crop lies in its photo. A window [2, 3] takes a point (x, y, 1) of the unit square to its place there."""

import numpy as np
from PIL import Image

# Where ArcFace-style models expect the eyes, the nose and the corners of the mouth, in a crop of 112 pixels.
ARCFACE_POINTS = np.array(
    [[38.2946, 51.6963], [73.5318, 51.5014], [56.0252, 71.7366], [41.5493, 92.3655], [70.7299, 92.2041]]
)


def pixels_per_crop_pixel(windows: np.ndarray, side: int) -> np.ndarray:
    return np.linalg.norm(windows[..., :2], axis=-2).max(axis=-1) / side


def of_boxes(boxes: np.ndarray) -> np.ndarray:
    windows = np.zeros((len(boxes), 2, 3))
    windows[:, [0, 1], [0, 1]], windows[:, :, 2] = boxes[:, 2:] - boxes[:, :2], boxes[:, :2]
    return windows


def rotated(windows: np.ndarray, radians: np.ndarray) -> np.ndarray:
    """Clockwise about their centres."""
    cos, sin = np.cos(radians), np.sin(radians)
    return _about_centres(windows, np.stack([cos, -sin, sin, cos], axis=-1).reshape(-1, 2, 2) @ windows[:, :, :2])


def enlarged(windows: np.ndarray, factor: float) -> np.ndarray:
    return _about_centres(windows, windows[:, :, :2] * factor)


def _about_centres(windows: np.ndarray, axes: np.ndarray) -> np.ndarray:
    corners = windows[:, :, 2] + (windows[:, :, :2] - axes).sum(axis=2) / 2
    return np.concatenate([axes, corners[:, :, None]], axis=2)


def five_point(landmarks: np.ndarray) -> np.ndarray:
    """The turn, scale and shift that bring landmarks [N, 5, 2] nearest to ArcFace's, by least squares."""
    # Both sets of points count from the centre of the first pixel.
    wanted, found = ((points + 0.5) @ np.array([1, 1j]) for points in (ARCFACE_POINTS, landmarks))
    wanted /= 112
    spread = found - found.mean(axis=1, keepdims=True)
    # As complex numbers, turn and scale are one factor. It is fitted from photo to crop, as in training, and inverted.
    across = np.sum(np.abs(spread) ** 2, axis=1) / (spread.conj() @ wanted + 1e-9)
    columns = np.stack([across, across * 1j, found.mean(axis=1) - across * wanted.mean()], axis=1)
    return np.stack([columns.real, columns.imag], axis=1)


def crop(image: Image.Image, window: np.ndarray, side: int) -> Image.Image:
    (width, skew_x, left), (skew_y, height, top) = window.tolist()
    box = left, top, left + width, top + height
    is_inside = 0 <= left < box[2] <= image.width and 0 <= top < box[3] <= image.height
    if is_inside and not skew_x and not skew_y and all(edge.is_integer() for edge in box):
        return image.crop(box).resize((side, side), Image.Resampling.BILINEAR)  # as facenet-pytorch does
    # `transform` samples points, so a large face is first averaged down to about the crop's size.
    if (factor := int(pixels_per_crop_pixel(window, side))) > 1:
        corners = window @ [[0, 1, 0, 1], [0, 0, 1, 1], [1, 1, 1, 1]]
        start = np.clip(corners.min(axis=1) - factor, 0, np.subtract(image.size, 1)).astype(int)
        stop = np.clip(corners.max(axis=1) + factor, start + 1, image.size).astype(int)
        image = image.reduce(factor, (*start, *stop))
        window = np.column_stack([window[:, :2], window[:, 2] - start]) / factor
    coefficients = (window / [side, side, 1]).ravel().tolist()
    return image.transform((side, side), Image.Transform.AFFINE, coefficients, Image.Resampling.BILINEAR)
