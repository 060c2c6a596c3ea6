"""Frames for a card. Each operation is a fixed number of gathers, however many photos there are and of what sizes."""

from collections.abc import Sequence
from typing import Self

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from facereduce.models.compute.devices import upload
from facereduce.models.core.crop_geometry import pixels_per_crop_pixel

SPARE_PIXELS = 8192  # after the last photo, so that a canvas's row can be read whole from wherever it starts
MOST_SAMPLES_ACROSS = 4  # that are averaged for one pixel of a crop
SAMPLES_AT_ONCE = 4_000_000


class DeviceFrames:
    """The photos lie end to end in one int32 tensor. A pixel's bytes are red, green, blue and one unused."""

    def __init__(self, pixels: Tensor, sizes: np.ndarray) -> None:
        self.pixels, self.sizes, self._device = pixels, sizes, pixels.device
        self._starts = starts_of(sizes)

    @classmethod
    def of_pictures(cls, pictures: Sequence[Tensor]) -> Self:
        """Each is int32 [height, width]."""
        sizes = np.array([picture.shape[::-1] for picture in pictures], np.int64)
        flat = [picture.flatten() for picture in pictures]
        return cls(torch.cat([*flat, flat[0].new_zeros(SPARE_PIXELS)]), sizes)

    def extents(self, tiles: np.ndarray) -> np.ndarray:
        """[N, 4] for tiles [N, 3]: photo, left and top.

        They are the tile's first pixel, the photo's width, and how many columns and rows of the photo lie past it.
        """
        photo, left, top = tiles.T
        width, height = self.sizes[photo].T
        return np.column_stack([self._starts[photo] + top * width + left, width, width - left, height - top])

    def canvas(self, tiles: np.ndarray, height: int, width: int) -> Tensor:
        """uint8 [N, height, width, 4]. Past a photo's edge it is black."""
        start, pitch, columns, rows = upload(self.extents(tiles).T, self._device)[:, :, None]  # [N, 1] each
        y, x = self._range(height), self._range(width)
        pixels = self.pixels if width <= SPARE_PIXELS else F.pad(self.pixels, (0, width))
        canvas = pixels.unfold(0, width, 1)[start + torch.minimum(y, rows - 1) * pitch]
        return _bytes(canvas.masked_fill_((y >= rows)[:, :, None] | (x >= columns)[:, None, :], 0))

    def reduced(self, photos: np.ndarray, factor: int) -> "DeviceFrames":
        sizes, area = self.sizes[photos] // factor, factor**2
        x, y, start, width, _ = self._each_pixel(sizes, photos)
        rows = (start + factor * (y * width + x))[:, None] + self._range(factor) * width[:, None]  # [pixels, factor]
        sums = _bytes(self.pixels.unfold(0, factor, 1)[rows]).sum(dim=(1, 2), dtype=torch.int16)
        return self._holding(((sums + area // 2) // area).to(torch.uint8).view(torch.int32), sizes)

    def turned(self, quarter_turns: int) -> "DeviceFrames":
        sizes = self.sizes[:, ::-1] if quarter_turns % 2 else self.sizes
        x, y, start, width, height = self._each_pixel(sizes, np.arange(len(sizes)))
        match quarter_turns % 4:
            case 1:
                x, y = width - 1 - y, x
            case 2:
                x, y = width - 1 - x, height - 1 - y
            case 3:
                x, y = y, height - 1 - x
        return self._holding(self.pixels[start + y * width + x], sizes)

    def brightened(self, gains: np.ndarray) -> "DeviceFrames":
        pictures = self.pixels[:-SPARE_PIXELS].split(self.sizes.prod(axis=1).tolist())
        levels = [
            (_bytes(each) * gain).clamp_(max=255).byte() for each, gain in zip(pictures, gains.tolist(), strict=True)
        ]
        return self._holding(torch.cat(levels).view(torch.int32), self.sizes)

    def cut(self, photos: np.ndarray, windows: np.ndarray, side: int) -> Tensor:
        crops = torch.empty((len(photos), side, side, 3), dtype=torch.uint8, device=self._device)
        each_across = samples_across(windows, side)
        for across in np.unique(each_across).tolist():
            alike, most = np.flatnonzero(each_across == across), max(1, SAMPLES_AT_ONCE // (side * across) ** 2)
            for chosen in np.split(alike, range(most, len(alike), most)):
                samples = self._samples(photos[chosen], windows[chosen], side * across)
                if across > 1:
                    samples = samples.view(-1, side, across, side, across, 4).mean(dim=(2, 4))
                crops[upload(chosen, self._device)] = (samples[..., :3] + 0.5).to(torch.uint8)
        return crops

    def of_crops(self, crops: Tensor) -> "DeviceFrames":
        return self._holding(F.pad(crops, (0, 1)).view(torch.int32), np.full((len(crops), 2), crops.shape[1]))

    def _samples(self, photos: np.ndarray, windows: np.ndarray, side: int) -> Tensor:
        """Bilinear, as float32 [N, side, side, 4]."""
        start, width, height = self._table(photos)[:, :, None, None]  # [N, 1, 1] each
        along = (self._range(side) + 0.5) / side
        across, down, corner = upload(windows.astype(np.float32).transpose(2, 1, 0), self._device)[..., None, None]
        # [N, side, side] each, from the first pixel's centre
        x, y = (across * along + (corner - 0.5)) + down * along[:, None]
        outside = (x < -0.5) | (y < -0.5) | (x >= width - 0.5) | (y >= height - 0.5)
        x, y = torch.minimum(x.clamp_(min=0), width - 1), torch.minimum(y.clamp_(min=0), height - 1)
        left, top = x.long(), y.long()
        # At the last column the right-hand pixel belongs to another row, but there its weight is zero.
        pairs = self.pixels.unfold(0, 2, 1)
        upper, lower = (_bytes(pairs[start + row * width + left]).float() for row in (top, y.ceil().long()))
        pair = upper.lerp_(lower, (y - top)[..., None, None])  # [N, side, side, 2, 4]
        return torch.lerp(pair[..., 0, :], pair[..., 1, :], (x - left)[..., None]).masked_fill_(outside[..., None], 0)

    def _each_pixel(self, sizes: np.ndarray, photos: np.ndarray) -> tuple[Tensor, ...]:
        """For each pixel of new photos of these sizes: its x and y, and its source photo's start, width and height."""
        new_starts, new_widths = upload(np.stack([starts_of(sizes), sizes[:, 0]]), self._device)
        place = self._range(int(sizes.prod(axis=1).sum()))
        photo = torch.searchsorted(new_starts, place, right=True) - 1
        place, new_width = place - new_starts[photo], new_widths[photo]
        return place % new_width, place // new_width, *self._table(photos)[:, photo]

    def _table(self, photos: np.ndarray) -> Tensor:
        return upload(np.stack([self._starts[photos], *self.sizes[photos].T]), self._device)

    def _holding(self, pixels: Tensor, sizes: np.ndarray) -> "DeviceFrames":
        return type(self)(F.pad(pixels.flatten(), (0, SPARE_PIXELS)), sizes)

    def _range(self, count: int) -> Tensor:
        return torch.arange(count, device=self._device)


def samples_across(windows: np.ndarray, side: int) -> np.ndarray:
    return pixels_per_crop_pixel(windows, side).clip(1, MOST_SAMPLES_ACROSS).astype(int)


def starts_of(sizes: np.ndarray) -> np.ndarray:
    areas = sizes.prod(axis=1)
    return areas.cumsum() - areas


def _bytes(pixels: Tensor) -> Tensor:
    return pixels.contiguous().view(torch.uint8).unflatten(-1, (-1, 4))
